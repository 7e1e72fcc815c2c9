{{- $installers := .Values.rbac.installers | default list }}
{{- $everybody := concat (.Values.rbac.askers | default list) $installers | uniq }}
{{- $roles := list
      (dict "kind" "ClusterRole" "name" "nettrace-read" "subjects" $everybody)
      (dict "kind" "Role" "name" "nettrace-ask" "subjects" $everybody)
      (dict "kind" "Role" "name" "nettrace-install" "subjects" $installers) }}
{{- if include "nettrace.openshift" . }}
  {{- $roles = append $roles (dict "kind" "Role" "name" "nettrace-install-openshift" "subjects" $installers) }}
{{- end }}
{{- range $roles }}
  {{- if .subjects }}
    {{- $role := include "nettrace.object" (list $ "rbac/roles.yaml" .kind .name) | fromYaml }}
    {{- if eq .kind "ClusterRole" }}
      {{- /* So that releases in two namespaces do not claim the same one. */}}
      {{- $_ := set $role.metadata "name" (printf "%s-%s" .name $.Release.Namespace) }}
    {{- end }}
    {{- $reference := dict "apiGroup" "rbac.authorization.k8s.io" "kind" .kind "name" $role.metadata.name }}
---
{{ toYaml $role }}
---
{{ toYaml (dict "apiVersion" $role.apiVersion "kind" (print .kind "Binding") "metadata" $role.metadata "roleRef" $reference "subjects" .subjects) }}
  {{- end }}
{{- end }}
