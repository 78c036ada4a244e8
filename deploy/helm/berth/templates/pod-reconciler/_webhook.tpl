{{/* What the webhooks have in common. Keys: root, and the resources whose creation it reviews. */}}
{{- define "berth.webhook" -}}
{{- $values := .root.Values -}}
admissionReviewVersions: [v1]
{{- with $values.webhook.namespaceSelector }}
namespaceSelector:
  {{- include "berth.selector" . | fromJson | toYaml | nindent 2 }}
{{- end }}
# A later webhook may make a pod select Windows, or give a Binding another node.
reinvocationPolicy: IfNeeded
clientConfig:
  {{- with include "berth.text" $values.webhook.url }}
  url: {{ quote . }}
  {{- else }}
  service:
    name: berth-webhook
    namespace: {{ quote .root.Release.Namespace }}
    port: 443
    path: /mutate-v1-pod
  {{- end }}
  {{- if eq $values.tls.mode "existing" }}
  caBundle: {{ required "tls.existing.caBundle is required when tls.mode is existing" $values.tls.existing.caBundle | b64enc | quote }}
  {{- end }}
rules:
  - apiGroups: [""]
    apiVersions: [v1]
    resources: {{ toJson .resources }}
    operations: [CREATE]
    scope: Namespaced
{{- end }}

{{/* Takes the chart's context. Not empty if Bindings get addresses. --reuse-values may leave the value out. */}}
{{- define "berth.assignsAtBinding" -}}
{{- if and (include "berth.isTrue" .Values.webhook.enabled) (include "berth.isTrue" (dig "assignAtBinding" true .Values.webhook)) }}true{{ end }}
{{- end }}
