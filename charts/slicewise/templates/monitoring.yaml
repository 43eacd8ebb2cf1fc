{{- if .Values.prometheus.rules }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "slicewise.metadata" (list . "alerts") | nindent 2 }}
    {{- with .Values.prometheus.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.prometheus.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "grafana") | nindent 2 }}
    grafana_dashboard: "1" # what Grafana's sidecar looks for
data:
  slicewise.json: {{ .Files.Get "files/grafana.json" | quote }}
{{- end }}
