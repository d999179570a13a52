apiVersion: apps/v1
kind: Deployment
metadata:
  name: sensecert-sensor
spec:
  template:
    spec:
      containers:
        - name: server
          volumeMounts:
            - {name: tls, mountPath: /tls/server, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: sensecert-sensor-tls}
