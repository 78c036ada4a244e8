{{- if include "berth.isTrue" .Values.monitoring.alerts }}
{{- $file := .Files.Get "files/alerts.yaml" | fromYaml }}
{{- $groups := required "files/alerts.yaml is missing or is not a rule file" $file.groups }}
{{- with $base := include "berth.text" .Values.monitoring.docsUrl | trimSuffix "/" }}
{{- range $groups }}
{{- range .rules }}
{{- $_ := set .annotations "runbook_url" (print $base "/" .annotations.runbook_url) }}
{{- end }}
{{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "berth.metadata" (dict "root" . "name" "berth" "labels" .Values.monitoring.labels) }}
spec:
  groups:
    {{- toYaml $groups | nindent 4 }}
{{- end }}
