# It must hold the same version of nettrace as the client.
image:
  repository: localhost/nettrace
  tag: dev
  pullPolicy: IfNotPresent
# As in a pod: [{name: my-registry}]
imagePullSecrets: []

# Watch all the time, and serve Prometheus metrics on this port of each node's address.
monitor:
  enabled: false
  port: 9753

# Added to kubernetes.io/os: linux.
nodeSelector: {}
affinity: {}
# A node with no agent cannot be asked, so every taint is tolerated.
tolerations:
  - operator: Exists
# If not empty, it replaces all of the requests and limits in nettrace.yaml.
resources: {}
priorityClassName: ""
podAnnotations: {}
podLabels: {}

# Only Linux before 5.11 needs this capability, and some nested runtimes cannot grant it.
sysResource: true

# Grant the agents OpenShift's privileged SCC: true, false, or auto for where the cluster has SCCs.
openshift: auto

# The subjects of the roles, as in a RoleBinding: [{kind: Group, name: on-call}]
# Either role equals root on the nodes. One that has no subjects is not made.
rbac:
  askers: []
  # They may ask too.
  installers: []

# Without lasting agents there are only the roles, for `--ephemeral` and `nettrace fleet install`.
agents:
  enabled: true
