{{- include "slicewise.settle" . }}
{{- if and .Values.dra.enabled (not .Values.cleanup) }}
{{- if semverCompare "<1.34.0-0" .Capabilities.KubeVersion.Version }}
{{- fail (printf "dra.enabled needs Kubernetes 1.34 or later, and this is %s; upgrade the cluster, or give `helm template` a --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if not .Values.scheduler.admissionWebhook.enabled }}
{{- fail "dra.enabled needs scheduler.admissionWebhook.enabled: the webhook gives each claim its cards" }}
{{- end }}
{{- if not .Values.scheduler.kubeScheduler.dynamicResources }}
{{- fail "dra.enabled needs scheduler.kubeScheduler.dynamicResources: that plugin of kube-scheduler allocates the claims" }}
{{- end }}
{{- range $name, $type := include "slicewise.deviceClasses" . | fromJson }}
---
# No extendedResourceName: with one, kube-scheduler finds no node for a pod that asks for gpumem.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $name }}
  {{- include "slicewise.labelsAndAnnotations" (list $ "dra") | nindent 2 }}
spec:
  selectors:
    - cel:
        expression: {{ printf "device.driver == 'gpu.slicewise.io' && device.attributes['gpu.slicewise.io'].type == '%s'" $type | quote }}
{{- end }}
{{- end }}
