apiVersion: apps/v1
kind: Deployment
metadata:
  name: sensecert-sensor
spec:
  replicas: 2
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: server
          image: sensecert-gpu:0.1.0
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
