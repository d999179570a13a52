apiVersion: 1
providers:
  - name: sensecert
    type: file
    options: {path: /etc/grafana/dashboards}
