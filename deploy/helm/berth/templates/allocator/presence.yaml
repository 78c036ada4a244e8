{{- /* A second Berth takes over once it can no longer read this Lease. Its namespace is not known here. */}}
{{- $role := dict "root" . "component" "allocator" "name" "berth-presence" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "berth.metadata" $role }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [berth-allocator]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "berth.metadata" $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $role.name }}}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:serviceaccounts"}
