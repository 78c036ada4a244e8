{{- /* --reuse-values may leave the value out. */}}
{{- $limit := dig "limitAwsNode" true .Values.admissionPolicy }}
{{- /* aws-node runs on every Linux node, and older versions have the right to change any Node. */}}
{{- if and (include "berth.isTrue" .Values.admissionPolicy.enabled) (include "berth.isTrue" $limit) }}
{{- $labels := list "vpc.amazonaws.com/has-trunk-attached" "vpc.amazonaws.com/eniConfig" }}
{{- include "berth.nodePolicy" (dict
  "root" .
  "name" "berth-aws-node"
  "user" "system:serviceaccount:kube-system:aws-node"
  "labels" $labels
  "taint" ""
  "message" (print "aws-node may only change the labels " (join " and " $labels))
) }}
{{- end }}
