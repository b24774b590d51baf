# docs/deploy.md has the commands that make the Secret yett-api.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [nodes.yaml, valkey.yaml, network.yaml]
configMapGenerator:
  - {name: yett-api, files: [policy.yaml]}
images:
  - {name: yett, newName: registry.example/yett, newTag: 0.1.0}
