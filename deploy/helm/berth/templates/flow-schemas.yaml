{{- /*
Outside kube-system, a ServiceAccount's calls queue in the priority level workload-low with those of every
workload, Lease renewals included. These move Berth's calls to the levels that it would have in kube-system.
A level of Berth's own would take seats from all the others.
*/}}
{{- if include "berth.isTrue" .Values.flowSchema.enabled }}
{{- $subjects := list }}
{{- range list "allocator" "node-reconciler" "pod-reconciler" "cninode-reconciler" "chaperon" "certifier" }}
{{- $account := dict "name" (print "berth-" .) "namespace" $.Release.Namespace }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "serviceAccount" $account) }}
{{- end }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "berth.metadata" (dict "root" . "name" "berth-leases" "clusterScoped" true) }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  # The lowest number that matches wins. This comes before the schema below.
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          namespaces: [{{ quote .Release.Namespace }}]
          verbs: ["*"]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
{{ include "berth.metadata" (dict "root" . "name" "berth" "clusterScoped" true) }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  # Before service-accounts, which has 9000.
  matchingPrecedence: 950
  # Each process is one flow, so a burst of its calls gets only a fair part of the level.
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- toYaml $subjects | nindent 8 }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
          verbs: ["*"]
{{- end }}
