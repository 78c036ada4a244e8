{{- /* For people: kubectl create token berth-viewer --audience berth.internal/allocator */}}
{{- $viewer := dict "root" . "component" "viewer" -}}
{{ include "berth.serviceAccount" $viewer }}
automountServiceAccountToken: false

{{ include "berth.clusterRole" $viewer }}
rules:
  - apiGroups: [berth.internal]
    resources: [nodeaddresspools]
    verbs: [get, list, watch]
  {{- include "berth.rules.call" (list "ListPools" "GetPool" "WatchPools") | nindent 2 }}
