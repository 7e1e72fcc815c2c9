{{- /* The name and the selector ignore the release's name, because the client looks for them. */}}
{{- if .Values.agents.enabled }}
  {{- $set := include "nettrace.object" (list . "nettrace.yaml" "DaemonSet" "nettrace") | fromYaml }}
  {{- $metadata := $set.spec.template.metadata }}
  {{- $pod := $set.spec.template.spec }}
  {{- $agent := first $pod.containers }}

  {{- $_ := set $agent "image" (printf "%s:%s" .Values.image.repository .Values.image.tag) }}
  {{- $_ = set $agent "imagePullPolicy" .Values.image.pullPolicy }}
  {{- with .Values.resources }}
    {{- $_ = set $agent "resources" . }}
  {{- end }}
  {{- if not .Values.sysResource }}
    {{- $capabilities := $agent.securityContext.capabilities }}
    {{- $_ = set $capabilities "add" (without $capabilities.add "SYS_RESOURCE") }}
  {{- end }}

  {{- $annotations := dict }}
  {{- if .Values.monitor.enabled }}
    {{- $port := int .Values.monitor.port }}
    {{- $_ = set $agent "args" (list "agent" "monitor" "--address=$(NODE_IP)" (printf "--port=%d" $port)) }}
    {{- $_ = set $agent "ports" (list (dict "name" "metrics" "containerPort" $port)) }}
    {{- $annotations = dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString $port) }}
  {{- end }}
  {{- with merge (dict) (.Values.podAnnotations | default dict) $annotations }}
    {{- $_ = set $metadata "annotations" . }}
  {{- end }}
  {{- $_ = merge $metadata.labels (.Values.podLabels | default dict) }}

  {{- $_ = merge $pod.nodeSelector (.Values.nodeSelector | default dict) }}
  {{- $_ = set $pod "tolerations" (.Values.tolerations | default list) }}
  {{- range $field := list "affinity" "imagePullSecrets" "priorityClassName" }}
    {{- with get $.Values $field }}
      {{- $_ = set $pod $field . }}
    {{- end }}
  {{- end }}
  {{- if include "nettrace.openshift" . }}
    {{- $_ = set $pod "serviceAccountName" "nettrace" }}
  {{- end }}
{{ toYaml $set }}
{{- end }}
