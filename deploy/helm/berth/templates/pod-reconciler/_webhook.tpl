{{/* What the webhooks have in common. Keys: root, and the resources whose creation it reviews. */}}
{{- define "berth.webhook" -}}
{{- $values := .root.Values -}}
admissionReviewVersions: [v1]
{{- with $values.webhook.namespaceSelector }}
namespaceSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
# A later webhook may make a pod select Windows, or give a Binding another node.
reinvocationPolicy: IfNeeded
clientConfig:
  {{- if $values.webhook.url }}
  url: {{ quote $values.webhook.url }}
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
{{- if and .Values.webhook.enabled (dig "assignAtBinding" true .Values.webhook) }}true{{ end }}
{{- end }}
