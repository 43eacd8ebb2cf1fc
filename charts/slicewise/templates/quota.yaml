{{- include "slicewise.settle" . }}
{{- $classes := list }}
{{- range list .Values.scheduler.priorityClassName .Values.devicePlugin.priorityClassName | uniq }}
{{- if hasPrefix "system-" . }}{{ $classes = append $classes . }}{{ end }}
{{- end }}
{{- if and .Values.priorityClassQuota $classes (ne .Release.Namespace "kube-system") }}
# Outside kube-system, GKE admits pods of these classes only where a quota covers them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "slicewise.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  hard: { pods: 1G }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: {{ toJson $classes }} }
{{- end }}
