# kubectl create secret generic openai --from-file=key=openai.key
# kubectl apply -k deploy/kubernetes/sidecar
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [pod.yaml]
configMapGenerator:
  - {name: yett-sidecar, files: [policy.yaml, pod.nft]}
images:
  - {name: yett, newName: registry.example/yett, newTag: 0.1.0}
