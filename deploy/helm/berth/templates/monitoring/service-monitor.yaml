{{- if include "berth.isTrue" .Values.monitoring.serviceMonitor }}
{{- $metrics := dict "root" . "component" "metrics" -}}
apiVersion: v1
kind: Service
{{ include "berth.metadata" $metrics }}
spec:
  # It only lists every process's pods for Prometheus.
  clusterIP: None
  selector:
    {{- include "berth.selectorLabels" dict | nindent 4 }}
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "berth.metadata" (dict "root" . "name" "berth" "labels" .Values.monitoring.labels) }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" $metrics | nindent 6 }}
  endpoints:
    - port: metrics
      # The alerts and the dashboard tell processes apart by job.
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: berth-$1
{{- end }}
