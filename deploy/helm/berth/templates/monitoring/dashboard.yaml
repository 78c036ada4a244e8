{{- if include "berth.isTrue" .Values.monitoring.dashboard }}
{{- $labels := merge (include "berth.textMap" .Values.monitoring.labels | fromJson) (dict "grafana_dashboard" "1") -}}
apiVersion: v1
kind: ConfigMap
{{ include "berth.metadata" (dict "root" . "name" "berth-dashboard" "labels" $labels) }}
data:
  berth.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
