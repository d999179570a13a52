# Denies everything, in and out, but scrapes and what the next two allow.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sensecert
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sensecert}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sensecert-reasoning
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: reasoning}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {sensecert-client: "true"}
      ports: [{port: grpc}]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: sensor}
      ports: [{port: 50051}]
    # To any address, because a node's own DNS cache is not a pod.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sensecert-sensor
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: sensor}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: reasoning}
      ports: [{port: grpc}]
