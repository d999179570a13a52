apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sensecert

resources: [namespace.yaml, reasoning.yaml, sensor.yaml, network-policy.yaml]

labels:
  - pairs: {app.kubernetes.io/name: sensecert}
    includeSelectors: true

patches:
  - path: pod.yaml
    target: {kind: Deployment}

# The name carries a hash of the contents, so a change here rolls both Deployments.
configMapGenerator:
  - name: sensecert
    literals:
      - SENSECERT_PIPELINES=roadsign
      - SENSECERT_HOST=0.0.0.0
      - SENSECERT_PORT=50051
      - SENSECERT_HEALTH_PORT=50052
      - SENSECERT_METRICS_PORT=9464
      - SENSECERT_ALLOW_PLAINTEXT=true
      - SENSECERT_DRAIN_DELAY=5
      - SENSECERT_DRAIN_TIMEOUT=30
