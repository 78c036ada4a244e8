{{- $process := dict "root" . "component" "allocator" -}}
{{ include "berth.clusterRole" $process }}
rules:
  - apiGroups: [berth.internal]
    resources: [nodeaddresspools]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [berth.internal]
    resources: [installations]
    verbs: [create, update]
  {{- include "berth.rules.installations" . | nindent 2 }}
  {{- include "berth.rules.events" . | nindent 2 }}

{{ include "berth.role" $process }}
rules:
  {{- include "berth.rules.ownLease" $process | nindent 2 }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-node-reconciler]
    verbs: [list, watch]

{{ include "berth.ownershipRole" $process }}
