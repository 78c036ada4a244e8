{{- if include "berth.isTrue" .Values.cninodeReconciler.enabled }}
{{- include "berth.workload" (dict
  "root" .
  "component" "cninode-reconciler"
  "values" .Values.cninodeReconciler
  "args" list
  "callsAllocator" true
) }}
{{- end }}
