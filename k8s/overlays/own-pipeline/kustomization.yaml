# An example to copy: your own pipeline, with every component. Remove those that you do not want.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sensecert
resources: [../../base]
components:
  - ../../components/gpu
  - ../../components/tls
  - ../../components/prometheus-operator

# Give each version a new tag. Pods that restart must get the version that they had.
images:
  - {name: sensecert, newName: registry.example.com/signs, newTag: v1}
  - {name: sensecert-gpu, newName: registry.example.com/signs-gpu, newTag: v1}

configMapGenerator:
  - name: sensecert
    behavior: merge
    literals: [SENSECERT_PIPELINES=/pipelines/signs]
