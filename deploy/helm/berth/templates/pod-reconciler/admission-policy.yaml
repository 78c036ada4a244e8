{{- if include "berth.isTrue" .Values.admissionPolicy.enabled }}
{{- $policy := dict "root" . "component" "pod-reconciler" "name" "berth-address-annotation" "clusterScoped" true }}
{{- $annotation := "vpc.amazonaws.com/PrivateIPv4Address" }}
{{- $reconciler := print "system:serviceaccount:" .Release.Namespace ":berth-pod-reconciler" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "berth.metadata" $policy }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A status update can change annotations too.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods, pods/status]
        operations: [CREATE, UPDATE]
      {{- /* The policy would see the webhook's address under the scheduler's name. The webhook replaces any other. */}}
      {{- if not (include "berth.assignsAtBinding" .) }}
      # A Binding's annotations are copied onto its pod.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/binding, bindings]
        operations: [CREATE]
      {{- end }}
  matchConditions:
    - name: has-or-had-the-annotation
      expression: >-
        object.metadata.?annotations[?'{{ $annotation }}'].hasValue() ||
        oldObject != null && oldObject.metadata.?annotations[?'{{ $annotation }}'].hasValue()
  variables:
    - name: createsPod
      expression: request.operation == 'CREATE' && request.kind.kind == 'Pod'
    - name: unchanged
      expression: >-
        oldObject != null &&
        object.metadata.?annotations[?'{{ $annotation }}'] ==
        oldObject.metadata.?annotations[?'{{ $annotation }}']
    - name: allowedUser
      expression: >-
        request.userInfo.username in {{ prepend (.Values.admissionPolicy.allowedUsers | default list) $reconciler | toJson }}
        {{- with .Values.admissionPolicy.proxyPodUsers }} ||
        request.kind.kind == 'Pod' && request.userInfo.username in {{ toJson . }} &&
        object.spec.?nodeName.orValue('').startsWith('admiralty-')
        {{- end }}
  validations:
    - expression: "!variables.createsPod"
      reason: Forbidden
      message: >-
        a pod cannot be created with the annotation {{ $annotation }}:
        remove it, and Berth will assign an address once the pod is scheduled
    - expression: variables.createsPod || variables.unchanged || variables.allowedUser
      reason: Forbidden
      message: >-
        only Berth may add, change or remove the annotation {{ $annotation }}:
        to give a pod another address, delete it and create it again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "berth.metadata" $policy }}
spec:
  policyName: {{ $policy.name }}
  validationActions: [Deny]
{{- end }}
