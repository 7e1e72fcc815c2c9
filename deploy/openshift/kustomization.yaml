apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - grant.yaml
patches:
  - target: {kind: DaemonSet, name: nettrace}
    patch: |
      - {op: add, path: /spec/template/spec/serviceAccountName, value: nettrace}
