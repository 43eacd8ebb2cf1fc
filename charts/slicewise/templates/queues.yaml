{{- include "slicewise.settle" . }}
{{- $name := include "slicewise.queuesName" . }}
{{- if and $name (not .Values.cleanup) }}
{{- with .Values.scheduler.queues }}
{{- if gt (len (compact (list .config .text .existingConfigMap))) 1 }}
{{- fail "give only one of scheduler.queues.config, scheduler.queues.text and scheduler.queues.existingConfigMap" }}
{{- end }}
{{- if not .existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list $ "queues") | nindent 2 }}
data:
  queues.yaml: {{ .text | default (toYaml .config) | toJson }}
{{- end }}
{{- end }}
---
# The leader fills it in: the history of fair shares, the last valid queues, and the reservations.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ $name }}-state
  {{- include "slicewise.labelsAndAnnotations" (list . "queues") | nindent 2 }}
{{- end }}
