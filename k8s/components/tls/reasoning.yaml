apiVersion: apps/v1
kind: Deployment
metadata:
  name: sensecert-reasoning
spec:
  template:
    spec:
      containers:
        - name: server
          env:
            - {name: SENSECERT_SENSORS_CA, value: /tls/sensors/ca.crt}
            - {name: SENSECERT_SENSORS_CERT, value: /tls/sensors/tls.crt}
            - {name: SENSECERT_SENSORS_KEY, value: /tls/sensors/tls.key}
          volumeMounts:
            - {name: tls, mountPath: /tls/server, readOnly: true}
            - {name: sensors-tls, mountPath: /tls/sensors, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: sensecert-reasoning-tls}
        - name: sensors-tls
          secret: {secretName: sensecert-sensor-client-tls}
