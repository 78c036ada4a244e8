{{- $process := dict "root" . "component" "pod-reconciler" -}}
{{ include "berth.clusterRole" $process }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [berth.internal]
    resources: [addresspolicies]
    verbs: [list, watch]
  {{- if include "berth.isTrue" .Values.podReconciler.evictStarvedPods }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- include "berth.rules.call" (list "AssignAddress" "FreeAddress" "GetPool" "SyncPods" "WatchPools") | nindent 2 }}
  {{- include "berth.rules.installations" . | nindent 2 }}
  {{- include "berth.rules.events" . | nindent 2 }}

{{ include "berth.role" $process }}
rules:
  {{- include "berth.rules.ownLease" $process | nindent 2 }}

{{- if include "berth.isTrue" .Values.webhook.enabled }}
{{ include "berth.configMapRole" $process }}
{{- end }}
