{{- include "berth.plainValues" . -}}
{{- $args := list (print "--serve-unrequested=" .Values.podReconciler.serveUnrequested) }}
{{- $process := dict "root" . "component" "pod-reconciler" "values" .Values.podReconciler "callsAllocator" true }}

{{- if .Values.podReconciler.evictStarvedPods }}
{{- if not .Values.nodeReconciler.taintStarvedNodes }}
{{- fail "podReconciler.evictStarvedPods needs nodeReconciler.taintStarvedNodes, or evicted pods would come straight back" }}
{{- end }}
{{- $args = append $args "--evict-starved-pods=true" }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $port := .Values.webhook.port | default 9443 | int }}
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
