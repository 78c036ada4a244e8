{{- if include "berth.isTrue" .Values.chaperon.enabled }}
{{- $args := list }}
{{- with .Values.chaperon.recreate }}
{{- $args = append $args (print "--recreate=" .) }}
{{- end }}
{{- include "berth.workload" (dict "root" . "component" "chaperon" "values" .Values.chaperon "args" $args) }}
{{- end }}
