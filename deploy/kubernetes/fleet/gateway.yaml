apiVersion: apps/v1
kind: Deployment
metadata:
  name: yett
spec:
  replicas: 2
  selector:
    matchLabels: {app: yett}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: yett}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 3128
        runAsGroup: 3128
        fsGroup: 3128
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: yett
          image: yett
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: admin, containerPort: 9901}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
          lifecycle:
            # Every node must stop sending new connections before the drain begins.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/yett}
            - {name: keys, mountPath: /keys}
            - {name: state, mountPath: /var/lib/yett}
      volumes:
        - name: config
          configMap: {name: yett}
        - name: keys
          secret: {secretName: yett-keys, defaultMode: 0440}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: yett
spec:
  selector: {app: yett}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: yett
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: yett}
