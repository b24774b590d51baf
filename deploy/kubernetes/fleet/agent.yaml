# An example agent, to apply by itself. The Secret agent-1 holds its token, and the ConfigMap
# yett-trust holds what `yett env` wrote.
apiVersion: v1
kind: Pod
metadata:
  name: agent-1
  labels: {app: agent}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: agent
      image: docker.io/library/python:3.12-slim
      command:
        - sh
        - -c
        - |
          while read -r line; do export "$line"; done </trust/env
          proxy=http://agent:$TOKEN@$YETT_SERVICE_HOST:3128
          export http_proxy=$proxy https_proxy=$proxy HTTP_PROXY=$proxy HTTPS_PROXY=$proxy
          exec "$@"
        - sh
      args: [pip, download, --dest, /tmp, openai]
      env:
        - name: TOKEN
          valueFrom:
            secretKeyRef: {name: agent-1, key: token}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: trust, mountPath: /trust}
  volumes:
    - name: trust
      configMap: {name: yett-trust}
