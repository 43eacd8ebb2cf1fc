{{- include "slicewise.settle" . }}
{{- if .Values.prometheus.enabled }}
{{- range $component := list "scheduler" (.Values.devicePlugin.enabled | ternary "device-plugin-monitor" "") | compact }}
{{- $id := list $ $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "slicewise.metadata" (append $id (dict "labels" $.Values.prometheus.labels)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  endpoints:
    - port: metrics
      honorLabels: true # our `namespace` and `pod` are the workload's, not those of our own pod
    {{- if and (eq $component "scheduler") $.Values.scheduler.kubeScheduler.metrics.enabled }}
    - port: kube-scheduler
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig: { insecureSkipVerify: true } # it makes its own certificate at each start
    {{- end }}
{{- end }}
{{- end }}
