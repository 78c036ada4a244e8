{{- if eq .Values.tls.mode "cert-manager" }}
{{- $issuerRef := .Values.tls.certManager.issuerRef }}
{{- if not $issuerRef }}
{{- $issuerRef = dict "kind" "Issuer" "name" "berth-ca" -}}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "berth.metadata" (dict "root" . "name" "berth-self-signed") }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "berth.metadata" (dict "root" . "name" "berth-ca") }}
spec:
  # Not the certifier's Secret, which may be left from an earlier mode.
  secretName: berth-cert-manager-ca
  isCA: true
  commonName: berth-ca
  duration: 87600h
  # With the same key, certificates signed before a renewal still verify after it.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: berth-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "berth.metadata" (dict "root" . "name" "berth-ca") }}
spec:
  ca:
    secretName: berth-cert-manager-ca
{{- end }}

{{- range include "berth.certificates" . | fromYamlArray }}
{{- $dnsNames := list }}
{{- $ipAddresses := list }}
{{- range .names }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $ipAddresses = append $ipAddresses . }}
{{- else }}
{{- $dnsNames = append $dnsNames . }}
{{- end }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "berth.metadata" (dict "root" $ "name" .service) }}
spec:
  secretName: {{ .secret }}
  dnsNames: {{ toJson $dnsNames }}
  {{- with $ipAddresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef:
    {{- toYaml $issuerRef | nindent 4 }}
{{- end }}
{{- end }}
