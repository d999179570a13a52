# What the two Deployments have in common.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: both
spec:
  # The new version comes up whole beside the old, since a replica works only with its own version.
  strategy:
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 0}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service named sensecert would set SENSECERT_PORT to a URL
      terminationGracePeriodSeconds: 45 # longer than the drain's delay and timeout together
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sensecert}
          matchLabelKeys: [pod-template-hash]
      containers:
        - name: server
          image: sensecert:0.1.0
          envFrom:
            - configMapRef: {name: sensecert}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          # The kubelet cannot speak TLS to a gRPC probe, so health has a port of its own.
          startupProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 2
            failureThreshold: 90
          livenessProbe:
            grpc: {port: 50052, service: liveness}
            timeoutSeconds: 5
          readinessProbe:
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
