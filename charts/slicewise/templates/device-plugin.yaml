{{- $plugin := .Values.devicePlugin }}
{{- if $plugin.enabled }}
{{- $id := list . "device-plugin" }}
{{- $kubeletDir := clean $plugin.pluginPath | dir }}
{{- $stateDir := include "slicewise.stateDir" . }}
{{- $setsCgroups := and $plugin.cgroupLimits (not $plugin.emulate) }}
{{- $usesMig := and (not $plugin.emulate) (or $plugin.mig.enabled (eq $plugin.mode "mig") (ne $plugin.migStrategy "none")) }}
{{- $usesCdi := contains "cdi-" $plugin.deviceListStrategy }}
{{- /* A CDI spec names the driver's files by their paths on the host. */}}
{{- $driverRoot := $plugin.nvidiaDriverRoot | default ($usesCdi | ternary "/" "") }}
{{- $hamiContainers := printf "%s/vgpu/containers" .Values.global.gpuHookPath | clean }}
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
      labels:
        {{- include "slicewise.selector" $id | nindent 8 }}
        hami.io/webhook: ignore
      annotations:
        {{- include "slicewise.checksum" (list . "device-config.yaml") | nindent 8 }}
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
      hostPID: {{ $plugin.hostPID }}
      {{- include "slicewise.onGpuNodes" . | nindent 6 }}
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
            - {{ printf "--hook-path=%s" .Values.global.gpuHookPath | quote }}
            - {{ printf "--state-dir=%s" $stateDir | quote }}
            {{- with $plugin.libPath }}
            - {{ printf "--limiter-dir=%s/slicewise" . | quote }}
            {{- end }}
            - {{ printf "--resource-vgpu=%s" .Values.resourceVgpu | quote }}
            - --mode={{ $plugin.mode }}
            - --mig-strategy={{ $plugin.migStrategy }}
            {{- with $plugin.vgpu }}
            - --vgpu={{ int . }}
            {{- end }}
            {{- if eq (toString $plugin.observeOnly) "true" }}
            - --observe-only
            {{- end }}
            {{- with $plugin.optOutNamespaces }}
            - {{ printf "--opt-out-namespaces=%s" (join "," .) | quote }}
            {{- end }}
            - {{ printf "--checkpoint-labels=%s" (join "," $plugin.checkpointLabels) | quote }}
            - {{ printf "--checkpoint-annotations=%s" (join "," $plugin.checkpointAnnotations) | quote }}
            {{- include "slicewise.mluFlags" . | nindent 12 }}
            - --register-format={{ $plugin.registerFormat }}
            {{- range list "gdrcopy" "gds" "mofed" }}
            {{- if eq (get $plugin (print . "Enabled") | toString) "true" }}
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
            {{- range $plugin.extraEnvs }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $plugin.resources }}
          ports:
            - { name: metrics, containerPort: 9394 }
          securityContext:
            {{- if $usesMig }}
            privileged: true # each new instance has new device nodes
            {{- else if or $setsCgroups $plugin.hamiContainers }}
            # SYS_ADMIN is NVML's test for an administrator. HAMi's files belong to their containers' users.
            capabilities: { drop: [ALL], add: {{ list (and $setsCgroups "SYS_ADMIN") (and $plugin.hamiContainers "DAC_OVERRIDE") | compact | toJson }} }
            {{- else }}
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            {{- end }}
            runAsUser: 0 # the kubelet's folders are root's
          volumeMounts:
            - { name: device-plugins, mountPath: /var/lib/kubelet/device-plugins }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            # At their paths on the host, by which the kubelet is told to mount files from them.
            - { name: state, mountPath: {{ quote $stateDir }} }
            {{- with $plugin.libPath }}
            - { name: limiter, mountPath: {{ printf "%s/slicewise" . | quote }} }
            {{- end }}
            {{- if $setsCgroups }}
            - { name: cgroups, mountPath: /host/cgroup, readOnly: true }
            {{- end }}
            - { name: device-config, mountPath: /device-config, readOnly: true }
            - { name: node-config, mountPath: /config, readOnly: true }
            {{- if $plugin.hamiContainers }}
            - { name: hami-containers, mountPath: {{ quote $hamiContainers }} }
            {{- end }}
            {{- if $usesCdi }}
            - { name: cdi, mountPath: /var/run/cdi }
            {{- end }}
            {{- if $driverRoot }}
            # A driver container may mount its root after we have started.
            - { name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
      volumes:
        - name: device-plugins
          hostPath: { path: {{ quote $plugin.pluginPath }}, type: Directory }
        - name: pod-resources
          hostPath: { path: {{ printf "%s/pod-resources" $kubeletDir | quote }}, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: {{ quote $stateDir }}, type: DirectoryOrCreate }
        {{- with $plugin.libPath }}
        - name: limiter
          hostPath: { path: {{ printf "%s/slicewise" . | quote }}, type: DirectoryOrCreate }
        {{- end }}
        {{- if $setsCgroups }}
        - name: cgroups
          hostPath: { path: /sys/fs/cgroup, type: Directory }
        {{- end }}
        - name: device-config
          configMap:
            name: {{ include "slicewise.name" (list . "scheduler-device") }}
        - name: node-config
          configMap:
            name: {{ $plugin.nodeConfiguration.externalConfigName | default (include "slicewise.name" $id) }}
        {{- if $plugin.hamiContainers }}
        - name: hami-containers
          hostPath: { path: {{ quote $hamiContainers }}, type: DirectoryOrCreate }
        {{- end }}
        {{- if $usesCdi }}
        - name: cdi
          hostPath: { path: /var/run/cdi, type: DirectoryOrCreate }
        {{- end }}
        {{- with $driverRoot }}
        - name: driver-root
          hostPath: { path: {{ quote . }}, type: Directory }
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slicewise.metadata" (list . "device-plugin-monitor") | nindent 2 }}
spec:
  selector:
    {{- include "slicewise.selector" $id | nindent 4 }}
  ports:
    - { name: metrics, port: {{ int $plugin.service.httpPort }}, targetPort: metrics }
{{- if and $plugin.createRuntimeClass $plugin.runtimeClassName }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ quote $plugin.runtimeClassName }}
handler: nvidia
{{- end }}
{{- end }}
