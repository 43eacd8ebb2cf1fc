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
{{- if contains "projecthami/" .Values.image.repository }}
{{- fail "image.repository names HAMi's image; build ours from the Dockerfile, and name that" }}
{{- end -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* HAMi's values name pull secrets either way: as strings, or as references. */}}
{{- define "slicewise.pullSecrets" -}}
{{- $references := list }}
{{- range concat (.Values.global.imagePullSecrets | default list) (.Values.imagePullSecrets | default list) }}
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
{{ list "CAMBRICON_DSMLU_ASSIGHED" "CAMBRICON_DSMLU_ASSIGNED" "CAMBRICON_DSMLU_PROFILE" "CAMBRICON_DSMLU_PROFILE_INSTANCE" "CAMBRICON_MEM_ASSIGHED" "CAMBRICON_MEM_ASSUME_TIME" "CAMBRICON_SPLIT_VISIBLE_DEVICES" "hami.io/bind-phase" "hami.io/bind-time" "hami.io/cambricon-mlu-devices-allocated" "hami.io/cambricon-mlu-devices-to-allocate" "hami.io/vgpu-devices-allocated" "hami.io/vgpu-devices-to-allocate" "hami.io/vgpu-mig-allocations" "hami.io/vgpu-node" "hami.io/vgpu-time" "slicewise.io/mlu-instances" "slicewise.io/nomination" "slicewise.io/quota-scope" "slicewise.io/rdma-devices-allocated" "slicewise.io/rdma-devices-to-allocate" "slicewise.io/resize-status" "slicewise.io/retry" | toJson }}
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
nodeSelector: {{ include "slicewise.gpuNodeSelector" $ }}
tolerations: {{ toJson .tolerations }}
{{- end }}
imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
{{- end }}

{{/* CEL: container c asks for a MIG profile by name. */}}
{{- define "slicewise.asksForSlices" -}}
c.?resources.?limits.orValue({}).exists(resource, resource.startsWith("mig.das.com/"){{ if .Values.serveMigNames }} || resource.startsWith("nvidia.com/mig-"){{ end }})
{{- end }}

{{/* A JSON list of the resources that no node advertises. */}}
{{- define "slicewise.unadvertised" -}}
{{ concat (list .Values.resourceMem .Values.resourceMemPercentage .Values.resourceCores .Values.resourcePriority .Values.mluResourceName "cambricon.com/vmlu" "resource.katalyst.kubewharf.io/gpu_memory") (keys .Values.resourceAliases | sortAlpha) | uniq | toJson }}
{{- end }}

{{/* A mapping as KEY=VALUE,KEY=VALUE. */}}
{{- define "slicewise.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}
{{- $pairs = append $pairs (printf "%s=%v" $key $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{- define "slicewise.mluFlags" -}}
{{- with .Values.cambricon -}}
- --mlulink-policy={{ .mlulinkPolicy }}
- --virtualization-num={{ int .virtualizationNum }}
- --disable-health-check={{ .disableHealthCheck }}
- --enable-console={{ .enableConsole }}
- --enable-device-type={{ .enableDeviceType }}
- {{ printf "--cnmon-path=%s" .cnmonPath | quote }}
{{- end }}
{{- end }}

{{/* HAMi v2.4 spells it with a small n. */}}
{{- define "slicewise.gpuNodeSelector" -}}
{{- $selector := dict }}
{{- $given := .Values.devicePlugin.nvidiaNodeSelector | default dict }}
{{- $isDefault := eq (toJson $given) "{\"gpu\":\"on\"}" }}
{{- range $key, $value := and $isDefault .Values.devicePlugin.nvidianodeSelector | default $given }}
{{- if not (kindIs "invalid" $value) }}
{{- $_ := set $selector $key $value }}
{{- end }}
{{- end }}
{{- toJson $selector }}
{{- end }}

{{/* Takes a list: the values, the keys that have an effect, and the path so far. Gives each other key and a space. */}}
{{- define "slicewise.unknownKeys" -}}
{{- $known := index . 1 }}
{{- $path := index . 2 }}
{{- range $key, $value := first . }}
{{- if not (hasKey $known $key) }}
{{- if $value }}{{ print $path $key " " }}{{ end }}
{{- else if and (kindIs "map" $value) (kindIs "map" (get $known $key)) }}
{{- include "slicewise.unknownKeys" (list $value (get $known $key) (print $path $key ".")) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "slicewise.warnings" -}}
{{- if eq .Values.scheduler.admissionWebhook.failurePolicy "Ignore" }}
WARNING: scheduler.admissionWebhook.failurePolicy is Ignore. While the webhook is down, a GPU pod goes to the default
scheduler and fails at its node. Set it to Fail: no pod without a GPU waits on our webhook.
{{- end }}
{{- with include "slicewise.unknownKeys" (list .Values (.Files.Get "files/keys.yaml" | fromYaml) "") }}
WARNING: these values have no effect:
{{ trim . | replace " " ", " | wrap 110 | indent 2 }}
{{- end }}
{{- end }}

{{- define "slicewise.agentCommand" -}}
{{ .Values.cleanup | ternary (list "cleanup" "--then-wait") (list "device-plugin") | toYaml }}
{{- end }}
