{{- if .Values.prometheus.enabled }}
{{- range $component := list "scheduler" (.Values.devicePlugin.enabled | ternary "device-plugin-monitor" "") | compact }}
{{- $id := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
    {{- with $.Values.prometheus.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  endpoints:
    - port: metrics
      honorLabels: true # our `namespace` and `pod` are the workload's, not those of our own pod
{{- end }}
{{- end }}
