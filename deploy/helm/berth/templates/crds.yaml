{{- include "berth.plainValues" . -}}
{{- /* Templates, because Helm never upgrades what is in a chart's crds/ folder. */}}
{{- $wanted := dict
  "nodeaddresspools" .Values.crds.nodeAddressPool
  "addresspolicies" (dig "addressPolicy" true .Values.crds)
  "installations" (dig "installation" true .Values.crds)
  "cninodes" .Values.crds.cniNode
  "podchaperons" (and .Values.chaperon.enabled .Values.crds.podChaperon)
}}
{{- range $name, $enabled := $wanted }}
{{- if $enabled }}
{{- $path := print "files/crds/" $name ".yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if not $crd.spec }}
{{- fail (print $path " is missing or is not a CustomResourceDefinition") }}
{{- end }}
{{- /* Deleting a CRD would delete all its objects, and other controllers use some of them. */}}
{{- $metadata := dict
  "annotations" (dict "helm.sh/resource-policy" "keep")
  "labels" (include "berth.labels" (dict "root" $) | fromYaml)
}}
---
{{ merge $crd (dict "metadata" $metadata) | toYaml }}
{{- end }}
{{- end }}
