apiVersion: apps/v1
kind: Deployment
metadata:
  name: yett-api
spec:
  replicas: 3
  selector:
    matchLabels: {app: yett-api}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {app: yett-api}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The policy's `drain`, 2 minutes for parking, and some to spare.
      terminationGracePeriodSeconds: 750
      securityContext: {runAsUser: 0, runAsGroup: 0}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: yett-api}
      containers:
        - name: yett
          image: yett
          # Only a cgroup with no process in it can give controllers to the sandboxes' cgroups. So
          # the service moves into a child of the container's, and all stay under its limits.
          command:
            - sh
            - -ec
            - |
              cd "/sys/fs/cgroup`cut -d: -f3 /proc/self/cgroup`"
              mkdir -p service
              echo 0 >service/cgroup.procs
              echo +cpu +memory +pids >cgroup.subtree_control
              cd /
              exec yett api --policy /etc/yett/policy.yaml
          env:
            - {name: XDG_DATA_HOME, value: /var/lib/yett}
          ports:
            - {name: api, containerPort: 3000}
            - {name: nodes, containerPort: 3001}
            - {name: admin, containerPort: 9902}
          # The templates' images are pulled first.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 2
            failureThreshold: 450
          # There is no liveness probe, since restarting the container ends its sandboxes.
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: "2", memory: 16Gi}
            limits: {memory: 16Gi}
          # For namespaces, an unmasked /proc and a cgroup that it may write.
          securityContext: {privileged: true}
          volumeMounts:
            - {name: config, mountPath: /etc/yett}
            - {name: keys, mountPath: /keys}
            - {name: state, mountPath: /var/lib/yett}
      volumes:
        - name: config
          configMap: {name: yett-api}
        - name: keys
          secret: {secretName: yett-api, defaultMode: 0400}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: yett-api
spec:
  selector: {app: yett-api}
  ports:
    - {name: api, port: 3000, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: yett-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: yett-api}
