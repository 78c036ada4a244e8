{{- /*
Helm cannot create an object together with its CRD. So until the CRD exists, the policies are hooks, which are
created last. They name the release, so that the next upgrade takes them over.
*/}}
{{- $annotations := dict }}
{{- if not (.Capabilities.APIVersions.Has "berth.internal/v1alpha1/AddressPolicy") }}
{{- $annotations = dict
  "helm.sh/hook" "post-install,post-upgrade,post-rollback"
  "meta.helm.sh/release-name" .Release.Name
  "meta.helm.sh/release-namespace" .Release.Namespace
}}
{{- end }}
{{- range $name, $spec := .Values.addressPolicies }}
{{- /* null removes a policy that another values file has. */}}
{{- if not (kindIs "invalid" $spec) }}
---
apiVersion: berth.internal/v1alpha1
kind: AddressPolicy
{{ include "berth.metadata" (dict "root" $ "name" (quote $name) "clusterScoped" true "annotations" $annotations) }}
spec:
  {{- include "berth.object" (dict
    "fields" $spec
    "numbers" (list "priority" "warmIpTarget" "minimumIpTarget" "warmPrefixTarget")
    "booleans" (list "managed" "prefixDelegation")
    "selector" "nodeSelector"
  ) | fromJson | toYaml | nindent 2 }}
{{- end }}
{{- end }}
