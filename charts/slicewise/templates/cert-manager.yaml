{{- include "slicewise.settle" . }}
{{- if and .Values.scheduler.certManager.enabled .Values.scheduler.admissionWebhook.enabled }}
{{- $id := list . "webhook" }}
{{- $url := .Values.scheduler.admissionWebhook.customURL }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  secretName: {{ include "slicewise.name" $id }}-tls
  issuerRef:
    name: {{ include "slicewise.name" $id }}
  commonName: slicewise
  {{- if and $url.enabled (regexMatch "^[0-9.]+$" $url.host) }}
  ipAddresses: [{{ quote $url.host }}]
  {{- else }}
  dnsNames: [{{ $url.enabled | ternary $url.host (printf "%s.%s.svc" (include "slicewise.name" (list . "scheduler")) .Release.Namespace) | quote }}]
  {{- end }}
{{- end }}
