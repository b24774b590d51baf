# These hold only where the cluster's network plugin enforces them.
#
# Agents reach the gateway and nothing else. That includes the cluster's DNS, which would carry
# data out in its queries, so they find the gateway by $YETT_SERVICE_HOST.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agent
spec:
  podSelector:
    matchLabels: {app: agent}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app: yett}
      ports: [{port: 3128}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: yett
spec:
  podSelector:
    matchLabels: {app: yett}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: agent}
      ports: [{port: 3128}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9901}]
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
            matchLabels: {app: yett}
      ports: [{port: 6379}]
