{{- if include "berth.isTrue" .Values.webhook.enabled }}
{{- $process := dict "root" . "component" "pod-reconciler" }}
{{- $annotations := dict }}
{{- if eq .Values.tls.mode "cert-manager" }}
{{- $annotations = dict "cert-manager.io/inject-ca-from" (print .Release.Namespace "/berth-webhook") }}
{{- end }}
{{- $annotated := "object.metadata.?annotations[?'vpc.amazonaws.com/PrivateIPv4Address'].hasValue()" }}
{{- $terms := "object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])" }}
{{- $osLabels := "['kubernetes.io/os', 'beta.kubernetes.io/os']" }}
{{- $buildLabel := "'node.kubernetes.io/windows-build'" }}
{{- $isHostProcess := "object.spec.?securityContext.?windowsOptions.?hostProcess.orValue(false)" -}}
apiVersion: v1
kind: Service
{{ include "berth.metadata" (merge (dict "name" "berth-webhook") $process) }}
spec:
  selector:
    {{- include "berth.selectorLabels" $process | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ include "berth.metadata" (merge (dict "name" "berth" "clusterScoped" true "annotations" $annotations) $process) }}
webhooks:
  # Pods that can run only on Windows. Only this webhook may fail closed, so no Linux pod depends on Berth.
  - name: pods.berth.internal
    failurePolicy: {{ .Values.webhook.failurePolicy }}
    timeoutSeconds: 3
    sideEffects: None
    {{- include "berth.webhook" (dict "root" . "resources" (list "pods")) | nindent 4 }}
    matchConditions:
      - name: not-host-process
        expression: "!{{ $isHostProcess }}"
      - name: demands-windows
        expression: >-
          object.spec.?os.?name.orValue('') == 'windows' ||
          {{ $osLabels }}.exists(label, object.spec.?nodeSelector[?label].orValue('') == 'windows') ||
          object.spec.?nodeSelector[?{{ $buildLabel }}].hasValue() ||
          size({{ $terms }}) > 0 && {{ $terms }}.all(term, term.?matchExpressions.orValue([]).exists(e,
            e.key == {{ $buildLabel }} && e.operator in ['In', 'Exists'] ||
            e.key in {{ $osLabels }} && (
              e.operator == 'In' && e.?values.orValue([]).all(os, os == 'windows') ||
              e.operator == 'NotIn' && 'linux' in e.?values.orValue([]))))
  # Pods that may yet turn out to be for Windows: by their nodeName, or through a later webhook. The API server
  # calls a webhook again only if it called it the first time. Any pod that comes with an address loses it.
  - name: other-pods.berth.internal
    failurePolicy: Ignore
    timeoutSeconds: 2
    sideEffects: None
    {{- include "berth.webhook" (dict "root" . "resources" (list "pods")) | nindent 4 }}
    matchConditions:
      - name: may-lack-the-request
        expression: >-
          {{ $annotated }} ||
          !{{ $isHostProcess }} &&
          object.spec.?os.?name.orValue('') != 'linux' &&
          {{ $osLabels }}.all(label, object.spec.?nodeSelector[?label].orValue('') != 'linux') &&
          !object.spec.containers.exists(c, 'vpc.amazonaws.com/PrivateIPv4Address' in dyn(c).?resources.?limits.orValue({}))
  {{- if include "berth.assignsAtBinding" . }}
  # A Binding says nothing of its pod's OS, so every one comes here.
  - name: bindings.berth.internal
    failurePolicy: Ignore
    timeoutSeconds: 3
    sideEffects: NoneOnDryRun
    {{- include "berth.webhook" (dict "root" . "resources" (list "pods/binding" "bindings")) | nindent 4 }}
  {{- end }}
{{- end }}
