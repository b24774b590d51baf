# These hold only where the cluster's network plugin enforces them. A sandbox's own traffic leaves
# through its node's gateway, under the policy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: yett-api
spec:
  podSelector:
    matchLabels: {app: yett-api}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 3000}]
    - from:
        - podSelector:
            matchLabels: {app: yett-api}
      ports: [{port: 3001}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9902}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: valkey
spec:
  podSelector:
    matchLabels: {app: valkey}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: yett-api}
      ports: [{port: 6379}]
