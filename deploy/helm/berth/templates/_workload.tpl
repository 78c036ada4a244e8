{{/*
A process's ServiceAccount, Deployment and PodDisruptionBudget. Keys:
  values          its block of values
  args            its own flags
  callsAllocator  optional: adds the allocator's address, its CA and a token for it
  server          optional: {name, port, secret} of a TLS port; the Secret is mounted at /etc/berth/tls
  drainSeconds    optional: how long it keeps serving after its pod is deleted
  serviceAccountAnnotations  optional: a change of them restarts its pods
*/}}
{{- define "berth.workload" -}}
{{ include "berth.serviceAccount" . }}
{{ include "berth.deployment" . }}
{{ include "berth.disruptionBudget" . }}
{{- end }}

{{- define "berth.serviceAccount" -}}
---
apiVersion: v1
kind: ServiceAccount
{{ include "berth.metadata" (set (pick . "root" "component" "hook") "annotations" .serviceAccountAnnotations) }}
{{- end }}

{{- define "berth.disruptionBudget" -}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "berth.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
{{- end }}

{{- define "berth.deployment" -}}
{{- $settings := include "berth.settings" . | fromYaml -}}
---
apiVersion: apps/v1
kind: Deployment
{{ include "berth.metadata" . }}
spec:
  replicas: {{ include "berth.number" .values.replicas }}
  {{- with .minReadySeconds }}
  minReadySeconds: {{ . }}
  {{- end }}
  strategy:
    {{- if $settings.hostNetwork }}
    # A new replica needs the ports of an old one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "berth.selectorLabels" . | nindent 6 }}
  template:
    {{- include "berth.podTemplate" . | nindent 4 }}
      topologySpreadConstraints:
        {{- include "berth.spread" . | nindent 8 }}
      containers:
        {{- include "berth.container" . | nindent 8 }}
          args:
            {{- include "berth.args" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ $settings.metricsPort }}}
            {{- with .server }}
            - {name: {{ .name }}, containerPort: {{ .port }}}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          {{- with .drainSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ . }}}
          {{- end }}
{{- end }}

{{/* By default only preferences, so that a cluster with one Linux node runs every replica. */}}
{{- define "berth.spread" -}}
{{- $selector := dict "labelSelector" (dict "matchLabels" (include "berth.selectorLabels" . | fromYaml)) }}
{{- $constraints := (include "berth.settings" . | fromYaml).topologySpreadConstraints }}
{{- if not $constraints }}
{{- $preference := dict "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" "matchLabelKeys" (list "pod-template-hash") }}
{{- $constraints = list
  (merge (dict "topologyKey" "kubernetes.io/hostname") $preference)
  (merge (dict "topologyKey" "topology.kubernetes.io/zone") $preference)
}}
{{- end }}
{{- range $constraints }}
{{- if not .labelSelector }}{{ $_ := merge . $selector }}{{ end }}
{{- end }}
{{- toYaml $constraints }}
{{- end }}

{{- define "berth.args" -}}
- --namespace={{ .root.Release.Namespace }}
- --metrics-bind-address=:{{ (include "berth.settings" . | fromYaml).metricsPort }}
- --log-level={{ .root.Values.logLevel }}
{{- if .callsAllocator }}
- --allocator=https://berth-allocator.{{ .root.Release.Namespace }}.svc:7443
- --allocator-ca=/etc/berth/allocator-ca/ca.crt
- --allocator-token=/etc/berth/allocator-token/token
{{- end }}
{{- with concat (include "berth.leaseArgs" .root | fromJsonArray) .args (.values.extraArgs | default list) }}
{{ toYaml . }}
{{- end }}
{{- end }}
