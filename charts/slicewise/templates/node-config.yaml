{{- include "slicewise.settle" . }}
{{- $plugin := .Values.devicePlugin }}
{{- $text := $plugin.nodeConfiguration.config | default "{}" }}
{{- with (fromYaml $text).Error }}
{{- fail (printf "devicePlugin.nodeConfiguration.config is not JSON: %s" .) }}
{{- end }}
{{- if and (or $plugin.enabled .Values.cambricon.enabled) (not $plugin.nodeConfiguration.externalConfigName) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "device-plugin") | nindent 2 }}
data:
  config.json: {{ quote $text }}
{{- end }}
