# One agent with a gateway of its own. Needs Kubernetes 1.29, for a sidecar that starts first.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  labels: {app: agent-with-sidecar}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 45
  securityContext:
    runAsNonRoot: true
    runAsUser: 3128
    runAsGroup: 3128
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    - name: capture
      image: yett
      command: [nft, -f, /etc/yett/pod.nft]
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL], add: [NET_ADMIN]}
      volumeMounts:
        - {name: config, mountPath: /etc/yett}
    - name: trust
      image: yett
      command: [sh, -c, "yett env --policy /etc/yett/policy.yaml --dir /trust >/trust/env"]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/yett}
        - {name: state, mountPath: /var/lib/yett}
        - {name: trust, mountPath: /trust}
    - name: yett
      image: yett
      restartPolicy: Always
      env:
        - name: OPENAI_API_KEY
          valueFrom:
            secretKeyRef: {name: openai, key: key}
      startupProbe:
        exec:
          command: [curl, -fsS, "http://127.0.0.1:9901/readyz"]
        periodSeconds: 1
        failureThreshold: 60
      resources:
        requests: {cpu: 50m, memory: 32Mi}
        limits: {memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/yett}
        - {name: state, mountPath: /var/lib/yett}
  containers:
    - name: agent
      image: docker.io/library/python:3.12-slim
      command: [sh, -c, 'while read -r line; do export "$line"; done </trust/env; exec "$@"', sh]
      args: [pip, download, --dest, /tmp, openai]
      # The capture rests on these: the agent must not become user 3128, nor change the rules.
      securityContext:
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: trust, mountPath: /trust, readOnly: true}
  volumes:
    - name: config
      configMap: {name: yett-sidecar}
    - name: state
      emptyDir: {medium: Memory}
    - name: trust
      emptyDir: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agent-with-sidecar
spec:
  podSelector:
    matchLabels: {app: agent-with-sidecar}
  policyTypes: [Ingress]
