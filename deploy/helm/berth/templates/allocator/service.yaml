{{- $process := dict "root" . "component" "allocator" -}}
apiVersion: v1
kind: Service
{{ include "berth.metadata" $process }}
spec:
  # Clients look for the leader among all replicas, so DNS must name each one without delay.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "berth.selectorLabels" $process | nindent 4 }}
  ports:
    - {name: grpc, port: 7443, targetPort: grpc}
