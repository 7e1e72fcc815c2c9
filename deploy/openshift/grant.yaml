# OpenShift admits the agents only under its `privileged` security context constraint (SCC).
# They get an account of their own for it, so that the namespace's other pods do not.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nettrace
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
    app.kubernetes.io/component: openshift-grant
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nettrace
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
    app.kubernetes.io/component: openshift-grant
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:openshift:scc:privileged
subjects:
  - kind: ServiceAccount
    name: nettrace
    namespace: nettrace
