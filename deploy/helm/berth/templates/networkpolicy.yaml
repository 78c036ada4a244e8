{{- /* Policies add up: the first closes every port but metrics, and the others open one more each. */}}
{{- if include "berth.isTrue" .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" (dict "root" . "name" "berth") }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selectorLabels" dict | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
        {{- range pick .Values "allocator" "nodeReconciler" "podReconciler" "cninodeReconciler" "chaperon" "certifier" }}
        {{- with include "berth.number" .metricsPort | atoi }}
        - port: {{ . }}
        {{- end }}
        {{- end }}
---
{{- $allocator := dict "root" . "component" "allocator" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" $allocator }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selectorLabels" $allocator | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 7443
      {{- /* No selector can name a caller on a node's network. The port still needs TLS and a token. */}}
      {{- $callsFromNode := false }}
      {{- range pick .Values "nodeReconciler" "podReconciler" "cninodeReconciler" }}
      {{- $settings := include "berth.settings" (dict "root" $ "component" "" "values" .) | fromYaml }}
      {{- $callsFromNode = or $callsFromNode $settings.hostNetwork }}
      {{- end }}
      {{- if or (not $callsFromNode) .Values.networkPolicy.allocatorPeers }}
      from:
        - podSelector:
            matchLabels:
              {{- include "berth.selectorLabels" dict | nindent 14 }}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: [node-reconciler, pod-reconciler, cninode-reconciler]
        {{- with .Values.networkPolicy.allocatorPeers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
{{- if include "berth.isTrue" .Values.webhook.enabled }}
---
{{- $webhook := dict "root" . "component" "pod-reconciler" "name" "berth-webhook" }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "berth.metadata" $webhook }}
spec:
  podSelector:
    matchLabels:
      {{- include "berth.selectorLabels" $webhook | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # Open to all, because no selector can name the API server.
    - ports:
        - port: {{ include "berth.number" .Values.webhook.port }}
{{- end }}
{{- end }}
