{{- if eq .Values.tls.mode "certifier" }}
{{- $args := list "--ca-secret=berth-ca" }}
{{- range include "berth.certificates" . | fromYamlArray }}
{{- $args = append $args (print "--certificate=" .secret "=" (join "," .names)) }}
{{- end }}
{{- if include "berth.isTrue" .Values.webhook.enabled }}
{{- $args = append $args "--webhook-configuration=berth" }}
{{- end }}
{{- include "berth.workload" (dict "root" . "component" "certifier" "values" .Values.certifier "args" $args) }}
{{- end }}
