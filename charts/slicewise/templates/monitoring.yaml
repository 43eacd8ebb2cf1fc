{{- include "slicewise.settle" . }}
{{- if .Values.prometheus.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "slicewise.metadata" (list . "alerts" (dict "labels" .Values.prometheus.labels)) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.prometheus.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- /* Grafana's sidecar looks for this label. */}}
  {{- include "slicewise.metadata" (list . "grafana" (dict "labels" (dict "grafana_dashboard" "1"))) | nindent 2 }}
data:
  slicewise.json: {{ .Files.Get "files/grafana.json" | quote }}
{{- end }}
