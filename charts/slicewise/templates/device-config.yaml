{{- include "slicewise.settle" . }}
{{- define "slicewise.deviceConfigOfValues" -}}
{{- $scheduler := .Values.scheduler }}
{{- $plugin := .Values.devicePlugin }}
{{- $podsClass := $plugin.workloadRuntimeClassName }}
{{- if eq $podsClass "auto" }}
  {{- /* Under CDI a pod needs no class. The GPU Operator's would give every card to its other containers. */}}
  {{- $podsClass = regexMatch "auto|envvar|volume-mounts" $plugin.deviceListStrategy | ternary $plugin.runtimeClassName "" }}
{{- end -}}
nvidia:
  resourceCountName: {{ .Values.resourceName }}
  resourceMemoryName: {{ .Values.resourceMem }}
  resourceMemoryPercentageName: {{ .Values.resourceMemPercentage }}
  resourceCoreName: {{ .Values.resourceCores }}
  resourcePriorityName: {{ .Values.resourcePriority }}
  overwriteEnv: {{ $scheduler.overwriteEnv }}
  defaultMemory: {{ $scheduler.defaultMem }}
  defaultCores: {{ $scheduler.defaultCores }}
  defaultGPUNum: {{ $scheduler.defaultGPUNum }}
  memoryFactor: {{ $scheduler.memoryFactor }}
  deviceSplitCount: {{ $plugin.deviceSplitCount }}
  deviceMemoryScaling: {{ $plugin.deviceMemoryScaling }}
  deviceCoreScaling: {{ $plugin.deviceCoreScaling }}
  preConfiguredDeviceMemory: {{ $plugin.preConfiguredDeviceMemory }}
  enableNumaTopology: {{ $plugin.enableNumaTopology }}
  numaAlignment: {{ $plugin.numaAlignment }}
  rdma: {{ $plugin.rdma }}
  libCudaLogLevel: {{ .Values.devices.nvidia.libCudaLogLevel }}
  gpuCorePolicy: {{ .Values.devices.nvidia.gpuCorePolicy }}
  disableCoreLimit: {{ $plugin.disablecorelimit }}
  runtimeClassName: {{ quote $podsClass }}
cambricon:
  resourceMemoryName: {{ .Values.mluResourceMem }}
  resourceCoreName: {{ .Values.mluResourceCores }}
{{- end }}
{{- define "slicewise.deviceConfig" -}}
{{ index .Values "device-config" "content" | default (print (include "slicewise.deviceConfigOfValues" .) (include "slicewise.vendorSections" .)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "scheduler-device") | nindent 2 }}
data:
  device-config.yaml: |
    {{- include "slicewise.deviceConfig" . | nindent 4 }}
{{- $content := index .Values "device-config" "content" | fromYaml }}
{{- if hasKey $content "Error" }}
{{- fail (printf "device-config.content is not YAML: %s" $content.Error) }}
{{- end }}
{{- /* The webhook entries, the policy and kube-scheduler are rendered from the values, so the two must agree. */}}
{{- $given := get $content "nvidia" | default dict }}
{{- $twins := dict "resourceCountName" "resourceName" "resourceMemoryName" "resourceMem" "resourceMemoryPercentageName" "resourceMemPercentage" "resourceCoreName" "resourceCores" "resourcePriorityName" "resourcePriority" }}
{{- range $key, $value := $twins }}
{{- if and (get $given $key) (ne (get $given $key) (get $.Values $value)) }}
{{- fail (printf "device-config.content sets %s to %s; set the value %s to the same" $key (get $given $key) $value) }}
{{- end }}
{{- end }}
{{- if and (hasKey $given "overwriteEnv") (ne (toString $given.overwriteEnv) (toString .Values.scheduler.overwriteEnv)) }}
{{- fail "device-config.content sets overwriteEnv; set the value scheduler.overwriteEnv to the same" }}
{{- end }}
