# docs/deploy.md has the commands that make the Secret yett-keys and start an agent.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [gateway.yaml, valkey.yaml, network.yaml]
configMapGenerator:
  - {name: yett, files: [policy.yaml]}
images:
  - {name: yett, newName: registry.example/yett, newTag: 0.1.0}
