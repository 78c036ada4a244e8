{{- $addresses := .Values.addresses }}
{{- if not (include "berth.text" $addresses.existingConfigMap) }}
{{- $targets := dict
  "warm-ip-target" $addresses.warmIpTarget
  "minimum-ip-target" $addresses.minimumIpTarget
  "warm-prefix-target" $addresses.warmPrefixTarget
-}}
apiVersion: v1
kind: ConfigMap
{{ include "berth.metadata" (dict "root" . "name" "berth") }}
data:
  enable-windows-ipam: {{ include "berth.isTrue" $addresses.enabled | default "false" | quote }}
  enable-windows-prefix-delegation: {{ include "berth.isTrue" $addresses.prefixDelegation | default "false" | quote }}
  {{- range $key, $target := $targets }}
  {{- /* Only null or a blank is left out: 0 is a setting. */}}
  {{- with include "berth.number" $target }}
  {{ $key }}: {{ quote . }}
  {{- end }}
  {{- end }}
{{- end }}
