# The operator names each job after its Service, which is what the rules expect.
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: sensecert
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sensecert}
  endpoints:
    - {port: metrics, interval: 15s}
