{{- if include "berth.isTrue" .Values.uninstallHook.enabled }}
{{- $job := dict "root" . "component" "uninstall" "hook" "2" "values" .Values.uninstallHook }}
{{- $common := include "berth.leaseArgs" . | fromJsonArray | concat (list (print "--namespace=" .Release.Namespace)) }}
{{- $steps := dict
  "node-reconciler" (list "remove-capacity" (print "--config-map=" (include "berth.configMap" .)))
  "allocator" (list "remove-ledgers")
}}
{{- if include "berth.isTrue" .Values.cninodeReconciler.enabled }}
{{- $_ := set $steps "cninode-reconciler" (list "remove-finalizers") }}
{{- end -}}
apiVersion: batch/v1
kind: Job
{{ include "berth.metadata" $job }}
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 600
  # Where a plain kubectl apply has created it, it must be gone before the next, since a Job cannot be changed.
  ttlSecondsAfterFinished: 600
  template:
    {{- include "berth.podTemplate" $job | nindent 4 }}
      # A failed pod stays, with its logs.
      restartPolicy: Never
      # None acts while its process's Deployment exists. Each then takes that process's Lease, so a replica
      # that is still stopping cannot undo its work.
      containers:
        {{- range $component, $args := $steps }}
        {{- include "berth.container" (dict "root" $ "component" $component "values" $.Values.uninstallHook) | nindent 8 }}
          args:
            {{- concat $args $common | toYaml | nindent 12 }}
        {{- end }}
{{- end }}
