{{- include "berth.plainValues" . -}}
{{- $args := list
  (print "--config-map=" (include "berth.configMap" .))
  (print "--taint-starved-nodes=" (.Values.nodeReconciler.taintStarvedNodes | default false))
}}

{{- include "berth.workload" (dict
  "root" .
  "component" "node-reconciler"
  "values" .Values.nodeReconciler
  "args" $args
  "callsAllocator" true
) }}
