{{/* What every pod of the chart has in common. These helpers take the keys of berth.workload. */}}

{{/* The values for all pods, with the process's own on top. Maps are merged, and extra lists are joined. */}}
{{- define "berth.settings" -}}
{{- $shared := .root.Values }}
{{- $own := .values }}
{{- $settings := dict }}
{{- range list "affinity" "hostNetwork" "priorityClassName" "tolerations" "topologySpreadConstraints" }}
{{- $_ := set $settings . (kindIs "invalid" (index $own .) | ternary (index $shared .) (index $own .)) }}
{{- end }}
{{- range list "nodeSelector" "podAnnotations" "podLabels" }}
{{- $sharedTexts := include "berth.textMap" (index $shared .) | fromJson }}
{{- $_ := set $settings . (mergeOverwrite $sharedTexts (include "berth.textMap" (index $own .) | fromJson)) }}
{{- end }}
{{- range list "extraEnv" "extraVolumes" "extraVolumeMounts" }}
{{- $_ := set $settings . (concat (get $shared . | default list) (get $own . | default list)) }}
{{- end }}
{{- $_ := set $settings "hostNetwork" (include "berth.isTrue" $settings.hostNetwork | eq "true") }}
{{- $_ = set $settings "priorityClassName" (include "berth.text" $settings.priorityClassName) }}
{{- $_ = set $settings "tolerations" (include "berth.tolerations" $settings.tolerations | fromJsonArray) }}
{{- $_ = set $settings "topologySpreadConstraints" (include "berth.constraints" $settings.topologySpreadConstraints | fromJsonArray) }}
{{- $_ = set $settings "extraEnv" (include "berth.env" $settings.extraEnv | fromJsonArray) }}
{{- $ownPort := include "berth.number" $own.metricsPort | atoi }}
{{- $hostPorts := dict "allocator" 9480 "node-reconciler" 9481 "pod-reconciler" 9482 "cninode-reconciler" 9483 "certifier" 9484 "chaperon" 9485 }}
{{- $_ = set $settings "metricsPort" (coalesce $ownPort (and $settings.hostNetwork (get $hostPorts .component)) 8080) }}
{{- toYaml $settings }}
{{- end }}

{{/* These three take a list as it was written, and give it as JSON with the types that Kubernetes demands. */}}
{{- define "berth.tolerations" -}}
{{- $tolerations := list }}
{{- range . }}
{{- $toleration := include "berth.object" (dict "fields" . "numbers" (list "tolerationSeconds")) }}
{{- $tolerations = append $tolerations (fromJson $toleration) }}
{{- end }}
{{- toJson $tolerations }}
{{- end }}

{{- define "berth.constraints" -}}
{{- $constraints := list }}
{{- range . }}
{{- $constraint := include "berth.object" (dict "fields" . "numbers" (list "maxSkew" "minDomains") "selector" "labelSelector") }}
{{- $constraints = append $constraints (fromJson $constraint) }}
{{- end }}
{{- toJson $constraints }}
{{- end }}

{{- define "berth.env" -}}
{{- $env := list }}
{{- range . }}
{{- $variable := include "berth.textMap" (pick . "name" "value") | fromJson }}
{{- $env = append $env (merge $variable (pick . "valueFrom")) }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* The start of a pod template. The caller continues its spec. Optional key: account. */}}
{{- define "berth.podTemplate" -}}
{{- $settings := include "berth.settings" . | fromYaml }}
{{- $annotations := $settings.podAnnotations }}
{{- with .serviceAccountAnnotations }}
{{- /* IRSA reads them only when a pod is created. */}}
{{- $_ := set $annotations "checksum/service-account" (toJson . | sha256sum) }}
{{- end -}}
metadata:
  labels:
    {{- include "berth.labels" (dict "root" .root "component" .component "labels" $settings.podLabels) | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ .account | default (print "berth-" .component) }}
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  nodeSelector:
    {{- merge (dict "kubernetes.io/os" "linux") $settings.nodeSelector | toYaml | nindent 4 }}
  {{- if $settings.hostNetwork }}
  # The allocator is found through the cluster's DNS.
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  {{- $optional := pick $settings "affinity" "hostNetwork" "priorityClassName" "tolerations" }}
  {{- $_ := set $optional "imagePullSecrets" .root.Values.imagePullSecrets }}
  {{- $_ = set $optional "volumes" (concat (include "berth.volumes" . | fromYamlArray) ($settings.extraVolumes | default list)) }}
  {{- range $key, $value := $optional }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- end }}

{{- define "berth.volumes" -}}
{{- with .server }}
- name: tls
  secret:
    secretName: {{ quote .secret }}
{{- end }}
{{- if .callsAllocator }}
- name: allocator-ca
  secret:
    secretName: {{ include "berth.allocatorSecret" .root | quote }}
    # The Secret also holds the allocator's key, which no client may see.
    items:
      - {key: ca.crt, path: ca.crt}
- name: allocator-token
  projected:
    sources:
      - serviceAccountToken:
          path: token
          audience: berth.internal/allocator
          expirationSeconds: 3600
{{- end }}
{{- end }}

{{/* The start of a container. The caller adds its args. */}}
{{- define "berth.container" -}}
{{- $settings := include "berth.settings" . | fromYaml }}
{{- $mounts := list }}
{{- range include "berth.volumes" . | fromYamlArray }}
{{- $mounts = append $mounts (dict "name" .name "mountPath" (print "/etc/berth/" .name) "readOnly" true) }}
{{- end }}
{{- /* Server-side apply refuses a name that comes twice, so the last one wins. */}}
{{- $env := list }}
{{- $named := dict }}
{{- range concat (include "berth.traceEnv" .root | fromYamlArray) ($settings.extraEnv | default list) | reverse }}
{{- if not (hasKey $named .name) }}{{ $env = prepend $env . }}{{ $_ := set $named .name true }}{{ end }}
{{- end -}}
- name: {{ .component }}
  image: {{ include "berth.image" .root | quote }}
  imagePullPolicy: {{ .root.Values.image.pullPolicy }}
  terminationMessagePolicy: FallbackToLogsOnError
  securityContext:
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
  {{- $optional := dict
    "resources" .values.resources
    "env" $env
    "volumeMounts" (concat $mounts ($settings.extraVolumeMounts | default list))
  }}
  {{- range $key, $value := $optional }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  command: [berth-{{ .component }}]
{{- end }}

{{/* Takes the chart's context. */}}
{{- define "berth.traceEnv" -}}
{{- $otlp := .Values.otlp }}
{{- $variables := dict
  "OTEL_EXPORTER_OTLP_ENDPOINT" $otlp.endpoint
  "OTEL_EXPORTER_OTLP_PROTOCOL" $otlp.protocol
  "OTEL_TRACES_SAMPLER" $otlp.sampler
  "OTEL_TRACES_SAMPLER_ARG" $otlp.samplerArg
}}
{{- range $name, $value := $variables }}
{{- with include "berth.text" $value }}
- {name: {{ $name }}, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}
