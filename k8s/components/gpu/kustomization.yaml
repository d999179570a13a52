apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: sensor.yaml
  # CPU use says little about a GPU's load, so the number of sensors is fixed.
  - patch: |
      $patch: delete
      apiVersion: autoscaling/v2
      kind: HorizontalPodAutoscaler
      metadata:
        name: sensecert-sensor
