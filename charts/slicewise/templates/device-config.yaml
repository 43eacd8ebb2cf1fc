{{- $scheduler := .Values.scheduler }}
{{- $plugin := .Values.devicePlugin }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "scheduler-device") | nindent 2 }}
data:
  device-config.yaml: |
    {{- with index .Values "device-config" "content" }}
    {{- . | nindent 4 }}
    {{- else }}
    nvidia:
      resourceCountName: {{ .Values.resourceName }}
      resourceMemoryName: {{ .Values.resourceMem }}
      resourceMemoryPercentageName: {{ .Values.resourceMemPercentage }}
      resourceCoreName: {{ .Values.resourceCores }}
      resourcePriorityName: {{ .Values.resourcePriority }}
      overwriteEnv: {{ $scheduler.overwriteEnv }}
      defaultMemory: {{ int $scheduler.defaultMem }}
      defaultCores: {{ int $scheduler.defaultCores }}
      defaultGPUNum: {{ int $scheduler.defaultGPUNum }}
      memoryFactor: {{ int $scheduler.memoryFactor }}
      deviceSplitCount: {{ int $plugin.deviceSplitCount }}
      deviceMemoryScaling: {{ $plugin.deviceMemoryScaling }}
      deviceCoreScaling: {{ $plugin.deviceCoreScaling }}
      preConfiguredDeviceMemory: {{ int $plugin.preConfiguredDeviceMemory }}
      enableNumaTopology: {{ $plugin.enableNumaTopology }}
      numaAlignment: {{ $plugin.numaAlignment }}
      rdma: {{ $plugin.rdma }}
      libCudaLogLevel: {{ int .Values.devices.nvidia.libCudaLogLevel }}
      gpuCorePolicy: {{ .Values.devices.nvidia.gpuCorePolicy }}
      disableCoreLimit: {{ $plugin.disablecorelimit }}
      runtimeClassName: {{ $plugin.runtimeClassName | default "" | quote }}
    {{- end }}
{{- if and (or $plugin.enabled .Values.cambricon.enabled) (not $plugin.nodeConfiguration.externalConfigName) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "device-plugin") | nindent 2 }}
data:
  config.json: {{ quote $plugin.nodeConfiguration.config }}
{{- end }}
{{- $nodeConfig := $plugin.nodeConfiguration.config | default "{}" | fromYaml }}
{{- if hasKey $nodeConfig "Error" }}
{{- fail (printf "devicePlugin.nodeConfiguration.config is not JSON: %s" $nodeConfig.Error) }}
{{- end }}
{{- /* The webhook entries, the policy and kube-scheduler are rendered from the values, so the two must agree. */}}
{{- $given := get (index .Values "device-config" "content" | fromYaml) "nvidia" | default dict }}
{{- $twins := dict "resourceCountName" "resourceName" "resourceMemoryName" "resourceMem" "resourceMemoryPercentageName" "resourceMemPercentage" "resourceCoreName" "resourceCores" "resourcePriorityName" "resourcePriority" }}
{{- range $key, $value := $twins }}
{{- if and (get $given $key) (ne (get $given $key) (get $.Values $value)) }}
{{- fail (printf "device-config.content sets %s to %s; set the value %s to the same" $key (get $given $key) $value) }}
{{- end }}
{{- end }}
{{- if and (hasKey $given "overwriteEnv") (ne (toString $given.overwriteEnv) (toString $scheduler.overwriteEnv)) }}
{{- fail "device-config.content sets overwriteEnv; set the value scheduler.overwriteEnv to the same" }}
{{- end }}
