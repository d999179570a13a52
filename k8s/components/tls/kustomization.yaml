# Mutual TLS on both hops. Each Secret holds tls.crt, tls.key, and in ca.crt the other end's authority.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: sensecert
    behavior: merge
    literals:
      - SENSECERT_ALLOW_PLAINTEXT=false
      - SENSECERT_TLS_CERT=/tls/server/tls.crt
      - SENSECERT_TLS_KEY=/tls/server/tls.key
      - SENSECERT_TLS_CLIENT_CA=/tls/server/ca.crt
patches:
  - path: reasoning.yaml
  - path: sensor.yaml
