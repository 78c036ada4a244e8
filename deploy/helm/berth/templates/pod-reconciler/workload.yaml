{{- $args := list (print "--serve-unrequested=" (include "berth.isTrue" .Values.podReconciler.serveUnrequested | default "false")) }}
{{- $process := dict "root" . "component" "pod-reconciler" "values" .Values.podReconciler "callsAllocator" true }}

{{- if include "berth.isTrue" .Values.podReconciler.evictStarvedPods }}
{{- if not (include "berth.isTrue" .Values.nodeReconciler.taintStarvedNodes) }}
{{- fail "podReconciler.evictStarvedPods needs nodeReconciler.taintStarvedNodes, or evicted pods would come straight back" }}
{{- end }}
{{- $args = append $args "--evict-starved-pods=true" }}
{{- end }}

{{- if include "berth.isTrue" .Values.webhook.enabled }}
{{- $port := include "berth.number" .Values.webhook.port }}
{{- $args = concat $args (list
  (print "--webhook-bind-address=:" $port)
  "--webhook-cert-dir=/etc/berth/tls"
  (print "--config-map=" (include "berth.configMap" .))
) }}
{{- if not (include "berth.assignsAtBinding" .) }}
{{- $args = append $args "--assign-at-binding=false" }}
{{- end }}
{{- $_ := set $process "server" (dict "name" "webhook" "port" $port "secret" (include "berth.webhookSecret" .)) }}
{{- /* Endpoints lag behind a deletion, and a pod that misses the webhook never gets its request. */}}
{{- $_ = set $process "drainSeconds" 5 }}
{{- end }}

{{- include "berth.workload" (set $process "args" $args) }}
