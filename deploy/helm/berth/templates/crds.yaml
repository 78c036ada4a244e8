{{- /* Templates, because Helm never upgrades what is in a chart's crds/ folder. */}}
{{- /* --reuse-values may leave crds.installation out. */}}
{{- $wanted := dict
  "nodeaddresspools" .Values.crds.nodeAddressPool
  "addresspolicies" .Values.crds.addressPolicy
  "installations" (dig "installation" true .Values.crds)
  "cninodes" .Values.crds.cniNode
  "podchaperons" (and (include "berth.isTrue" .Values.chaperon.enabled) .Values.crds.podChaperon)
}}
{{- range $name, $enabled := $wanted }}
{{- if include "berth.isTrue" $enabled }}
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
