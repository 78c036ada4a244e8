{{- /* helm test: berth-allocator check, with the allocator's own identity. It changes nothing. */}}
{{- if include "berth.isTrue" .Values.helmTest.enabled }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
{{- $pod := dict "root" . "component" "check" "account" "berth-allocator" "values" .Values.allocator }}
{{- $template := include "berth.podTemplate" $pod | fromYaml }}
{{- $annotations := merge $hook ($template.metadata.annotations | default dict) -}}
apiVersion: v1
kind: Pod
{{ include "berth.metadata" (merge (dict "labels" $template.metadata.labels "annotations" $annotations) $pod) }}
spec:
  {{- toYaml $template.spec | nindent 2 }}
  restartPolicy: Never
  activeDeadlineSeconds: 300
  containers:
    {{- include "berth.container" (dict "root" . "component" "allocator" "values" .Values.allocator) | nindent 4 }}
      args:
        {{- include "berth.awsArgs" . | fromJsonArray | concat (list "check") | toYaml | nindent 8 }}
{{- end }}
