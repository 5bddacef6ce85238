# A workload mounts the same hostPath, has 9746 among its supplementalGroups, and takes the lines of
# `graphwarden env --format dockerfile` into its image.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: graphwarden
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: graphwarden}
  template:
    metadata:
      labels: {app.kubernetes.io/name: graphwarden}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9746"}
    spec:
      nodeSelector: {nvidia.com/gpu.present: "true"}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      # Without this and the two capabilities, frames are shown as addresses.
      hostPID: true
      containers:
        - name: graphwarden
          # Any image with glibc 2.28 or later and the binary on its path. It needs no GPU.
          image: graphwarden:0.1.0
          command: [graphwarden, daemon]
          args: [--socket=/run/graphwarden/daemon.sock, --group=9746, "--metrics=0.0.0.0:9746"]
          ports:
            - {name: metrics, containerPort: 9746}
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
            timeoutSeconds: 10
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            runAsUser: 0
            runAsGroup: 9746
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [SYS_PTRACE, DAC_READ_SEARCH]}
          volumeMounts:
            - {name: socket, mountPath: /run/graphwarden}
      volumes:
        - name: socket
          hostPath: {path: /run/graphwarden, type: DirectoryOrCreate}
