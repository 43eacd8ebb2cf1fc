{{- include "slicewise.settle" . }}
{{- $plugin := .Values.devicePlugin }}
{{- if $plugin.enabled }}
{{- $id := list . "device-plugin" }}
{{- $stateDir := include "slicewise.stateDir" . }}
{{- $setsCgroups := and $plugin.cgroupLimits (not $plugin.emulate) }}
{{- $usesMig := and (not $plugin.emulate) (or $plugin.mig.enabled (eq $plugin.mode "mig") (ne $plugin.migStrategy "none")) }}
{{- $usesCdi := or .Values.dra.enabled (regexMatch "auto|cdi-" $plugin.deviceListStrategy) }}
{{- /* A CDI spec names the driver's files by their paths on the host. */}}
{{- $driverRoot := $plugin.nvidiaDriverRoot | default (and $usesCdi (not $plugin.emulate) | ternary "/" "") }}
{{- /* The toolkit's hook and the device nodes may lie outside the driver's root. */}}
{{- $seesHost := and $usesCdi (not $plugin.emulate) (ne (clean $driverRoot) "/") }}
{{- $runtimeSocket := and $usesCdi (not .Values.platform.openshift) $plugin.runtimeSocket }}
{{- $hamiContainers := printf "%s/vgpu/containers" .Values.global.gpuHookPath | clean }}
{{- $resources := include "slicewise.resources" (list $plugin.resources "50m" "128Mi") }}
{{- /* SYS_ADMIN is NVML's test for an administrator. HAMi's files belong to their containers' users. */}}
{{- $capabilities := list (and $setsCgroups "SYS_ADMIN") (and $plugin.hamiContainers "DAC_OVERRIDE") | compact }}
{{- $security := include "slicewise.noPrivileges" . | fromYaml }}
{{- if $usesMig }}{{/* Each new instance has new device nodes. */}}
{{- $security = dict "privileged" true }}
{{- else if $capabilities }}
{{- $security = dict "capabilities" (dict "drop" (list "ALL") "add" $capabilities) }}
{{- end }}
{{- $_ := set $security "runAsUser" 0 }}{{/* The kubelet's folders are root's. */}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  {{- with $plugin.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  template:
    metadata:
      {{- include "slicewise.podMetadata" (dict "id" $id "section" $plugin "annotations" (include "slicewise.nodeAnnotations" $id | fromYaml)) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
      hostPID: {{ $plugin.hostPID }}
      {{- include "slicewise.onGpuNodes" . | nindent 6 }}
      {{- if $plugin.hostNetwork }}
      hostNetwork: true
      {{- end }}
      affinity: {{ toJson $plugin.affinity }}
      securityContext: {{ include "slicewise.nodeSecurityContext" (list . $plugin.podSecurityContext) }}
      {{- include "slicewise.relabel" (list . $resources (list "state" (and $plugin.libPath "limiter") | compact)) | nindent 6 }}
      containers:
        - name: device-plugin
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            {{- include "slicewise.agentCommand" . | nindent 12 }}
            - --config-file=/device-config/device-config.yaml
            - {{ printf "--device-list-strategy=%s" $plugin.deviceListStrategy | quote }}
            - --pass-device-specs={{ $plugin.passDeviceSpecsEnabled }}
            {{- with $plugin.nvidiaDriverRoot }}
            - {{ printf "--nvidia-driver-root=%s" . | quote }}
            {{- end }}
            {{- with $plugin.nvidiaHookPath }}
            - {{ printf "--nvidia-cdi-hook-path=%s" . | quote }}
            {{- end }}
            {{- if $seesHost }}
            - --host-root=/host/root
            {{- end }}
            {{- with $runtimeSocket }}
            - {{ printf "--runtime-socket=/host/runtime/%s" (base .) | quote }}
            {{- end }}
            - {{ printf "--hook-path=%s" .Values.global.gpuHookPath | quote }}
            - {{ printf "--state-dir=%s" $stateDir | quote }}
            {{- with $plugin.libPath }}
            - {{ printf "--limiter-dir=%s/slicewise" . | quote }}
            {{- end }}
            - {{ printf "--resource-vgpu=%s" .Values.resourceVgpu | quote }}
            - --mode={{ $plugin.mode }}
            - --mig-strategy={{ $plugin.migStrategy }}
            {{- with $plugin.vgpu }}
            - --vgpu={{ . }}
            {{- end }}
            {{- with $plugin.memoryMargin }}
            - --memory-margin={{ . }}
            {{- end }}
            {{- if $plugin.mig.destroyForeign }}
            - --destroy-foreign-mig
            {{- end }}
            {{- if .Values.dra.enabled }}
            - --dra
            {{- end }}
            {{- if $plugin.observeOnly }}
            - --observe-only
            {{- end }}
            {{- with $plugin.optOutNamespaces }}
            - {{ printf "--opt-out-namespaces=%s" (join "," .) | quote }}
            {{- end }}
            - {{ printf "--checkpoint-labels=%s" (join "," $plugin.checkpointLabels) | quote }}
            - {{ printf "--checkpoint-annotations=%s" (join "," $plugin.checkpointAnnotations) | quote }}
            - {{ printf "--idle-after=%v" ($plugin.idleAfter | default "0s") | quote }}
            {{- include "slicewise.mluFlags" . | nindent 12 }}
            - --register-format={{ $plugin.registerFormat }}
            {{- range list "gdrcopy" "gds" "mofed" }}
            {{- if get $plugin (print . "Enabled") }}
            - --{{ . }}-enabled
            {{- end }}
            {{- end }}
            - --cgroup-limits={{ $plugin.cgroupLimits }}
            - --cgroup-root=/host/cgroup
            - --legacy-metrics={{ .Values.legacyMetrics }}
            {{- with $plugin.emulate }}
            - {{ printf "--emulate=%s" . | quote }}
            {{- end }}
            {{- range $plugin.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- if not $plugin.emulate }}
            {{- include "slicewise.driverVariables" . | nindent 12 }}
            {{- end }}
            {{- if $usesMig }}
            - { name: NVIDIA_MIG_CONFIG_DEVICES, value: all }
            - { name: NVIDIA_MIG_MONITOR_DEVICES, value: all }
            {{- end }}
            {{- include "slicewise.variables" $plugin.extraEnvs | indent 12 }}
          resources: {{ $resources }}
          {{- include "slicewise.agentPorts" (list . $plugin.extraArgs) | nindent 10 }}
          securityContext: {{ include "slicewise.securityContext" (list $security $plugin.securityContext) }}
          volumeMounts:
            {{- include "slicewise.agentMounts" . | nindent 12 }}
            # Also with DRA off: the pods of earlier claims cannot go until we have answered for them.
            - { name: plugin-registry, mountPath: /var/lib/kubelet/plugins_registry }
            {{- with $plugin.libPath }}
            - { name: limiter, mountPath: {{ printf "%s/slicewise" . | quote }} }
            {{- end }}
            {{- if $setsCgroups }}
            - { name: cgroups, mountPath: /host/cgroup, readOnly: true }
            {{- end }}
            {{- if $plugin.hamiContainers }}
            - { name: hami-containers, mountPath: {{ quote $hamiContainers }} }
            {{- end }}
            {{- if $usesCdi }}
            - { name: cdi, mountPath: /var/run/cdi }
            {{- end }}
            {{- if $runtimeSocket }}
            # Its folder, since a runtime that restarts makes a new socket.
            - { name: runtime, mountPath: /host/runtime, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
            {{- if $seesHost }}
            - { name: host-root, mountPath: /host/root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
            {{- if $driverRoot }}
            # A driver container may mount its root after we have started.
            - { name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
      volumes:
        {{- include "slicewise.agentVolumes" . | nindent 8 }}
        - name: plugin-registry
          hostPath: { path: {{ printf "%s/plugins_registry" ($plugin.podResourcesPath | default $plugin.pluginPath | clean | dir) | quote }}, type: DirectoryOrCreate }
        {{- with $plugin.libPath }}
        - name: limiter
          hostPath: { path: {{ printf "%s/slicewise" . | quote }}, type: DirectoryOrCreate }
        {{- end }}
        {{- if $setsCgroups }}
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        {{- end }}
        {{- if $plugin.hamiContainers }}
        - name: hami-containers
          hostPath: { path: {{ quote $hamiContainers }}, type: DirectoryOrCreate }
        {{- end }}
        {{- if $usesCdi }}
        - name: cdi
          hostPath: { path: /var/run/cdi, type: DirectoryOrCreate }
        {{- end }}
        {{- with $runtimeSocket }}
        - name: runtime
          hostPath: { path: {{ dir . | quote }}, type: DirectoryOrCreate }
        {{- end }}
        {{- if $seesHost }}
        - name: host-root
          hostPath: { path: /, type: Directory }
        {{- end }}
        {{- with $driverRoot }}
        # Without a driver there, the agent still starts, and says so.
        - name: driver-root
          hostPath: { path: {{ quote . }}, type: DirectoryOrCreate }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slicewise.metadata" (list . "device-plugin-monitor" $plugin.service) | nindent 2 }}
spec:
  type: {{ $plugin.service.type | default "ClusterIP" }}
  selector:
    {{- include "slicewise.selector" $id | nindent 4 }}
  ports:
    - name: metrics
      port: {{ $plugin.service.httpPort }}
      targetPort: metrics
      {{- if eq $plugin.service.type "NodePort" }}
      {{- include "slicewise.nodePort" (list . $plugin.service.httpPort) | nindent 6 }}
      {{- end }}
{{- if and $plugin.createRuntimeClass $plugin.runtimeClassName (not (include "slicewise.isTaken" (list . "node.k8s.io/v1" "RuntimeClass" $plugin.runtimeClassName))) }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ quote $plugin.runtimeClassName }}
handler: nvidia
{{- end }}
{{- end }}
