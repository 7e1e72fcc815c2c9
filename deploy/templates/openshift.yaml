{{- if and .Values.agents.enabled (include "nettrace.openshift" .) }}
  {{- $binding := include "nettrace.object" (list . "openshift/grant.yaml" "RoleBinding" "nettrace") | fromYaml }}
  {{- $_ := set (first $binding.subjects) "namespace" .Release.Namespace }}
{{ include "nettrace.object" (list . "openshift/grant.yaml" "ServiceAccount" "nettrace") }}
---
{{ toYaml $binding }}
{{- end }}
