{{- if eq .Values.tls.mode "certifier" }}
{{- $process := dict "root" . "component" "certifier" -}}
{{ include "berth.role" $process }}
rules:
  {{- include "berth.rules.ownLease" $process | nindent 2 }}
  {{- include "berth.rules.events" . | nindent 2 }}
  # Server-side apply names the object even when it creates it, so create can be limited too.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames:
      - berth-ca
      {{- range include "berth.certificates" . | fromYamlArray }}
      - {{ .secret }}
      {{- end }}
    verbs: [get, create, patch]

{{- if include "berth.isTrue" .Values.webhook.enabled }}
{{ include "berth.clusterRole" $process }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [get, patch]
{{- end }}
{{- end }}
