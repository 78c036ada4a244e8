{{- if include "berth.isTrue" .Values.cninodeReconciler.enabled }}
{{- $process := dict "root" . "component" "cninode-reconciler" -}}
{{ include "berth.clusterRole" $process }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [vpcresources.k8s.aws]
    resources: [cninodes]
    verbs: [get, list, watch, create, patch, delete]
  {{- include "berth.rules.call" (list "GetNodeTags" "CleanUpNode") | nindent 2 }}
  {{- include "berth.rules.installations" . | nindent 2 }}
  {{- include "berth.rules.events" . | nindent 2 }}

{{ include "berth.role" $process }}
rules:
  {{- include "berth.rules.ownLease" $process | nindent 2 }}
  # A CNINode is saved here before it is recreated, so that a crash in between loses nothing.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, watch, create, delete]

{{ include "berth.ownershipRole" (merge (dict "leaseOnly" true) $process) }}
{{- end }}
