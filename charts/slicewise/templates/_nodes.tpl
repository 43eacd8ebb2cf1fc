{{/* What the three DaemonSets share. */}}

{{/* The node agent's folder on the host. */}}
{{- define "slicewise.stateDir" -}}
{{ clean .Values.devicePlugin.pluginPath | dir }}/slicewise
{{- end }}

{{/* These make NVIDIA's container runtime add the driver's files and every card. */}}
{{- define "slicewise.driverVariables" -}}
- { name: NVIDIA_VISIBLE_DEVICES, value: all }
- { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
{{- end }}

{{- define "slicewise.gpuNodeSelector" -}}
{{- with .Values.devicePlugin }}
{{- include "slicewise.strings" (list (.useNvidiaNodeSelector | ternary .nvidiaNodeSelector dict) .nodeSelector) }}
{{- end }}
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
imagePullSecrets: {{ include "slicewise.pullSecrets" (list . list) }}
{{- end }}

{{/* Takes a list: the root context, and the component. Gives our annotations of its pods, as YAML. */}}
{{- define "slicewise.nodeAnnotations" -}}
{{- $root := first . }}
{{- $component := last . }}
{{- if ne $component "mps-daemon" }}{{/* The node config is left out: each agent follows its own entry. */}}
checksum/config: {{ include "slicewise.deviceConfig" $root | sha256sum | quote }}
{{- end }}
{{- if and $root.Values.devicePlugin.nriManagementDevice (ne $component "mlu-plugin") }}
nvidia.cdi.k8s.io/container.{{ $component }}: management.nvidia.com/gpu=all
{{- end }}
{{- with and $root.Values.platform.openshift $root.Values.openshift.securityContextConstraints.name }}
openshift.io/required-scc: {{ quote . }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context, and the given pod security context. */}}
{{- define "slicewise.nodeSecurityContext" -}}
{{- $values := (first .).Values }}
{{- $ours := dict }}
{{- if or $values.selinux.enabled $values.platform.openshift }}
  {{- /* Only this type may use the kubelet's sockets. With no categories, any container may open the files that we make. */}}
  {{- $_ := set $ours "seLinuxOptions" (dict "type" "spc_t" "level" $values.selinux.level) }}
{{- end }}
{{- include "slicewise.overridden" (list $ours (last .)) }}
{{- end }}

{{/* Takes a list: the root context, the pod's resources, and the volumes with files for other containers. */}}
{{- define "slicewise.relabel" -}}
{{- $root := first . }}
{{- if or $root.Values.selinux.enabled $root.Values.platform.openshift -}}
initContainers:
  - name: relabel
    {{- include "slicewise.image" $root | nindent 4 }}
    command:
      - chcon
      - --recursive
      - {{ printf "--type=%s" $root.Values.selinux.type | quote }}
      - {{ printf "--range=%s" $root.Values.selinux.level | quote }}
      {{- range last . }}
      - /host/{{ . }}
      {{- end }}
    resources: {{ index . 1 }}
    securityContext: { runAsUser: 0, capabilities: { drop: [ALL], add: [DAC_OVERRIDE, FOWNER] } }
    volumeMounts:
      {{- range last . }}
      - { name: {{ . }}, mountPath: /host/{{ . }} }
      {{- end }}
{{- end }}
{{- end }}

{{- define "slicewise.agentCommand" -}}
{{ .Values.cleanup | ternary (list "cleanup" "--then-wait") (list "device-plugin") | toYaml }}
{{- end }}

{{- define "slicewise.mluFlags" -}}
{{- with .Values.cambricon -}}
- --mlulink-policy={{ .mlulinkPolicy }}
- --virtualization-num={{ .virtualizationNum }}
- --disable-health-check={{ .disableHealthCheck }}
- --enable-console={{ .enableConsole }}
- --enable-device-type={{ .enableDeviceType }}
- {{ printf "--cnmon-path=%s" .cnmonPath | quote }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context, and the agent's extra arguments. */}}
{{- define "slicewise.agentPorts" -}}
{{- $values := (first .).Values }}
{{- $isMoved := contains "--metrics-bind-address" (join " " (last .)) -}}
ports:
  - { name: metrics, containerPort: 9394 }
{{- if and $values.devicePlugin.probes.enabled (not $values.cleanup) (not $isMoved) }}
readinessProbe:
  httpGet: { path: /healthz, port: metrics }
  periodSeconds: 3
  timeoutSeconds: 5
livenessProbe:
  httpGet: { path: /healthz, port: metrics }
  initialDelaySeconds: 30
  timeoutSeconds: 5
  failureThreshold: 6
{{- end }}
{{- end }}

{{- define "slicewise.agentMounts" -}}
- { name: device-plugins, mountPath: /var/lib/kubelet/device-plugins }
- { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
# At its path on the host, by which the kubelet is told to mount files from it.
- { name: state, mountPath: {{ include "slicewise.stateDir" . | quote }} }
- { name: device-config, mountPath: /device-config, readOnly: true }
- { name: node-config, mountPath: /config, readOnly: true }
{{- end }}

{{- define "slicewise.agentVolumes" -}}
{{- $plugin := .Values.devicePlugin }}
{{- $podResources := $plugin.podResourcesPath | default (printf "%s/pod-resources" (clean $plugin.pluginPath | dir)) -}}
- name: device-plugins
  hostPath: { path: {{ quote $plugin.pluginPath }}, type: Directory }
- name: pod-resources
  hostPath: { path: {{ quote $podResources }}, type: {{ empty $plugin.podResourcesPath | ternary "DirectoryOrCreate" "Directory" }} }
- name: state
  hostPath: { path: {{ include "slicewise.stateDir" . | quote }}, type: DirectoryOrCreate }
- name: device-config
  configMap:
    name: {{ include "slicewise.name" (list . "scheduler-device") }}
- name: node-config
  configMap:
    name: {{ $plugin.nodeConfiguration.externalConfigName | default (include "slicewise.name" (list . "device-plugin")) }}
{{- end }}
