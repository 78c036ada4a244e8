{{/*
Tools such as Terraform and Argo CD write every value as a string, and --set writes some strings as numbers.
So a template reads a value through one of these helpers, unless the schema allows only one spelling of it.
*/}}

{{/* "true" or nothing, because `if` takes the string "false" as true. */}}
{{- define "berth.isTrue" -}}
{{ if include "berth.text" . | lower | eq "true" }}true{{ end }}
{{- end }}

{{/* A whole number, or nothing for null or a blank. It is a string, so `if` takes 0 as true. */}}
{{- define "berth.number" -}}
{{ with include "berth.text" . }}{{ atoi . }}{{ end }}
{{- end }}

{{/* A scalar without the spaces around it, or nothing for null. */}}
{{- define "berth.text" -}}
{{ if not (kindIs "invalid" .) }}{{ include "berth.exactText" . | trim }}{{ end }}
{{- end }}

{{/* A scalar as it was written. Helm reads every number as a float, and would print 20260101 as 2.0260101e+07. */}}
{{- define "berth.exactText" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* Labels or annotations, as JSON. null removes one that another values file has. */}}
{{- define "berth.textMap" -}}
{{- $texts := dict }}
{{- range $name, $value := . }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $texts $name (include "berth.exactText" $value) }}{{ end }}
{{- end }}
{{- toJson $texts }}
{{- end }}

{{/*
An object for Kubernetes, as JSON. Its scalars are texts, unless the caller names them. Keys:
  fields             the object as it was written
  numbers, booleans  optional: lists of field names; a blank number is left out
  selector           optional: the name of the field that holds a label selector
*/}}
{{- define "berth.object" -}}
{{- $object := dict }}
{{- range $name, $value := .fields }}
{{- if and $value (eq $name $.selector) }}
  {{- $_ := set $object $name (include "berth.selector" $value | fromJson) }}
{{- else if has (kindOf $value) (list "map" "slice" "invalid") }}
  {{- $_ := set $object $name $value }}
{{- else if has $name $.numbers }}
  {{- with include "berth.number" $value }}{{ $_ := set $object $name (atoi .) }}{{ end }}
{{- else if has $name $.booleans }}
  {{- $_ := set $object $name (include "berth.isTrue" $value | eq "true") }}
{{- else }}
  {{- $_ := set $object $name (include "berth.text" $value) }}
{{- end }}
{{- end }}
{{- toJson $object }}
{{- end }}

{{/* A label selector, as JSON. */}}
{{- define "berth.selector" -}}
{{- $selector := omit . "matchLabels" }}
{{- if not (kindIs "invalid" .matchLabels) }}
  {{- $_ := set $selector "matchLabels" (include "berth.textMap" .matchLabels | fromJson) }}
{{- end }}
{{- $expressions := list }}
{{- range .matchExpressions }}
  {{- $expression := include "berth.object" (dict "fields" .) | fromJson }}
  {{- $texts := list }}
  {{- range .values }}{{ $texts = append $texts (include "berth.exactText" .) }}{{ end }}
  {{- with $texts }}{{ $_ := set $expression "values" . }}{{ end }}
  {{- $expressions = append $expressions $expression }}
{{- end }}
{{- with $expressions }}{{ $_ := set $selector "matchExpressions" . }}{{ end }}
{{- toJson $selector }}
{{- end }}
