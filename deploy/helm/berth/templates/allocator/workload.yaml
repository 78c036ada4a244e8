{{- $values := .Values.allocator }}
{{- $args := list
  "--listen=:7443"
  "--tls-cert-dir=/etc/berth/tls"
  (print "--cooldown=" (include "berth.text" $values.cooldown))
  (print "--release-delay=" (include "berth.text" $values.releaseDelay))
  (print "--resync-interval=" (include "berth.text" $values.resyncInterval))
  (print "--sweep-interval=" (include "berth.text" $values.sweepInterval))
}}
{{- if include "berth.isTrue" $values.sweepDryRun }}
{{- $args = append $args "--sweep-dry-run" }}
{{- end }}
{{- if not (include "berth.isTrue" $values.prefixFallback) }}
{{- $args = append $args "--prefix-fallback=false" }}
{{- end }}
{{- with include "berth.number" $values.subnetReserve | atoi }}
{{- $args = append $args (print "--subnet-reserve=" .) }}
{{- end }}
{{- range $action, $quota := $values.ec2Quota }}
{{- $args = append $args (print "--ec2-quota=" $action "=" (include "berth.number" $quota.burst) "/" (include "berth.text" $quota.rate)) }}
{{- end }}
{{- with $values.introspectBindAddr }}
{{- $args = append $args (print "--introspect-bind-addr=" .) }}
{{- end }}

{{- $annotations := dict }}
{{- with include "berth.text" .Values.aws.irsaRoleArn }}
{{- $annotations = dict "eks.amazonaws.com/role-arn" . }}
{{- end }}

{{- /* Longer than DNS answers are cached, so that clients know a new replica before the old ones have gone. */}}
{{- include "berth.workload" (dict
  "minReadySeconds" 35
  "root" .
  "component" "allocator"
  "values" $values
  "args" (concat (include "berth.awsArgs" . | fromJsonArray) $args)
  "server" (dict "name" "grpc" "port" 7443 "secret" (include "berth.allocatorSecret" .))
  "serviceAccountAnnotations" $annotations
) }}
