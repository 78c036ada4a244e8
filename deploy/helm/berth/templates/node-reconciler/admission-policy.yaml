{{- if and (include "berth.isTrue" .Values.admissionPolicy.enabled) (include "berth.mayTaint" .) }}
{{- $taint := "status-taint.cluster-autoscaler.kubernetes.io/berth-no-addresses" }}
{{- include "berth.nodePolicy" (dict
  "root" .
  "component" "node-reconciler"
  "name" "berth-node-taint"
  "user" (print "system:serviceaccount:" .Release.Namespace ":berth-node-reconciler")
  "labels" list
  "taint" $taint
  "message" (print "Berth may only add or remove the taint " $taint ":NoSchedule")
) }}
{{- end }}
