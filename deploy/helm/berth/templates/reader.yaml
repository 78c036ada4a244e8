{{- /* For people who run kubectl berth. The chart binds it to nobody. */ -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "berth.metadata" (dict "root" . "name" "berth-reader" "clusterScoped" true) }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, events]
    verbs: [get, list]
  - apiGroups: [berth.internal]
    resources: [nodeaddresspools, addresspolicies, installations]
    verbs: [get, list]
  - apiGroups: [vpcresources.k8s.aws]
    resources: [cninodes]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames:
      - cp-vpc-resource-controller
      {{- range list "allocator" "node-reconciler" "pod-reconciler" "cninode-reconciler" "certifier" "chaperon" }}
      - berth-{{ . }}
      {{- end }}
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "berth.configMap" . | splitList "/" | last | list "amazon-vpc-cni" | uniq | toJson }}
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [vpc-resource-controller]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [berth]
    verbs: [get]
