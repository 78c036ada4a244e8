{{- if include "berth.isTrue" .Values.chaperon.enabled }}
{{- $process := dict "root" . "component" "chaperon" -}}
{{ include "berth.clusterRole" $process }}
rules:
  - apiGroups: [multicluster.admiralty.io]
    resources: [podchaperons]
    verbs: [get, list, watch, patch]
  # Some clusters demand the right on finalizers from whoever sets blockOwnerDeletion.
  - apiGroups: [multicluster.admiralty.io]
    resources: [podchaperons/status, podchaperons/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create]
  {{- include "berth.rules.installations" . | nindent 2 }}
  {{- include "berth.rules.events" . | nindent 2 }}

{{ include "berth.role" $process }}
rules:
  {{- include "berth.rules.ownLease" $process | nindent 2 }}
{{- end }}
