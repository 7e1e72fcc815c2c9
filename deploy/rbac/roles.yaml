# Roles for the people who use nettrace, bound to nobody. The agents themselves need none.
# To ask, bind nettrace-read and nettrace-ask. To install as well, add nettrace-install.
# Either of those two equals root on the nodes. See docs/agents.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nettrace-read
  labels:
    app.kubernetes.io/name: nettrace
rules:
  - apiGroups: [""]
    resources: [nodes, pods, services]
    verbs: [get, list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list]
  # A verdict does not need the rest, which explains it.
  - apiGroups: [""]
    resources: [events, namespaces]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nettrace-ask
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
rules:
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # To say why there is no agent.
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [nettrace]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nettrace-install
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, create, patch, delete]
  # In a Role, this reaches only its own namespace.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
# Only on OpenShift, where an installer also gives the agents their grant and takes it away.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nettrace-install-openshift
  namespace: nettrace
  labels:
    app.kubernetes.io/name: nettrace
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [list, create, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["system:openshift:scc:privileged"]
    verbs: [bind]
