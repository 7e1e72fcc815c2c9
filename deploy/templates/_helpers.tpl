{{/* Takes the context, a file, a kind and a name. Gives that object, moved into the release. */}}
{{- define "nettrace.object" -}}
  {{- $root := index . 0 }}
  {{- $found := dict }}
  {{- range regexSplit "(?m)^---\\s*$" ($root.Files.Get (index . 1)) -1 }}
    {{- $object := fromYaml . }}
    {{- if and (eq $object.kind (index $ 2)) (eq $object.metadata.name (index $ 3)) }}
      {{- $found = $object }}
    {{- end }}
  {{- end }}
  {{- $metadata := required (printf "%s has no %s %s" (index . 1) (index . 2) (index . 3)) $found.metadata }}
  {{- if $metadata.namespace }}
    {{- $_ := set $metadata "namespace" $root.Release.Namespace }}
  {{- end }}
  {{- $_ := set $metadata.labels "app.kubernetes.io/managed-by" $root.Release.Service }}
  {{- $_ = set $metadata.labels "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63) }}
  {{- toYaml $found }}
{{- end }}

{{/* Empty unless this is for OpenShift. */}}
{{- define "nettrace.openshift" -}}
  {{- $choice := toString .Values.openshift }}
  {{- if or (eq $choice "true") (and (eq $choice "auto") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) -}}
    yes
  {{- end }}
{{- end }}
