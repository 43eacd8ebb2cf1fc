{{/* Takes a list: the root context, and the component. */}}
{{- define "slicewise.name" -}}
{{ printf "%s-%s" ((first .).Release.Name | trunc 45 | trimSuffix "-") (last .) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "slicewise.selector" -}}
app.kubernetes.io/name: slicewise
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "slicewise.clusterMetadata" -}}
name: {{ include "slicewise.name" . }}
labels:
  {{- include "slicewise.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "slicewise.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "slicewise.clusterMetadata" . }}
{{- end }}

{{- define "slicewise.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* HAMi's values name pull secrets either way: as strings, or as references. */}}
{{- define "slicewise.pullSecrets" -}}
{{- $references := list }}
{{- range .Values.global.imagePullSecrets }}
{{- $references = append $references (kindIs "string" . | ternary (dict "name" .) .) }}
{{- end }}
{{- toJson $references }}
{{- end }}

{{- define "slicewise.noPrivileges" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
{{- end }}

{{/* A CEL list of the pod annotations that only we may write. */}}
{{- define "slicewise.systemAnnotations" -}}
{{ list "hami.io/bind-phase" "hami.io/bind-time" "hami.io/vgpu-devices-allocated" "hami.io/vgpu-devices-to-allocate" "hami.io/vgpu-mig-allocations" "hami.io/vgpu-node" "hami.io/vgpu-time" "slicewise.io/quota-scope" "slicewise.io/retry" | toJson }}
{{- end }}

{{/* CEL: all containers of the pod. */}}
{{- define "slicewise.containers" -}}
(object.spec.?initContainers.orValue([]) + object.spec.containers)
{{- end }}

{{/* CEL: container c has a limit on one of the listed resources. */}}
{{- define "slicewise.limitsAny" -}}
c.?resources.?limits.orValue({}).exists(resource, resource in {{ toJson . }})
{{- end }}

{{/* Takes a list: the root context, and the templates whose change must roll a pod. */}}
{{- define "slicewise.checksum" -}}
{{- $root := first . }}
{{- $text := "" }}
{{- range rest . }}
{{- $text = print $text (include (printf "%s/%s" $root.Template.BasePath .) $root) }}
{{- end -}}
checksum/config: {{ sha256sum $text }}
{{- end }}

{{/* The node agent's folder on the host. */}}
{{- define "slicewise.stateDir" -}}
{{ clean .Values.devicePlugin.pluginPath | dir }}/slicewise
{{- end }}

{{/* These make NVIDIA's container runtime add the driver's files and every card. */}}
{{- define "slicewise.driverVariables" -}}
- { name: NVIDIA_VISIBLE_DEVICES, value: all }
- { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
{{- end }}

{{/* The part of a pod's spec that puts it on the GPU nodes. */}}
{{- define "slicewise.onGpuNodes" -}}
{{- with .Values.devicePlugin -}}
priorityClassName: {{ .priorityClassName | quote }}
{{- with .runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
nodeSelector: {{ toJson .nvidiaNodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- end }}
imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
{{- end }}

{{/* CEL: container c asks for a MIG profile by name. */}}
{{- define "slicewise.asksForSlices" -}}
c.?resources.?limits.orValue({}).exists(resource, resource.startsWith("mig.das.com/"){{ if .Values.serveMigNames }} || resource.startsWith("nvidia.com/mig-"){{ end }})
{{- end }}
