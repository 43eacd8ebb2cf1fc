{{- $plugin := .Values.devicePlugin }}
{{- if $plugin.enabled }}
{{- $id := list . "device-plugin" }}
{{- $kubeletDir := clean $plugin.pluginPath | dir }}
{{- $usesCdi := contains "cdi-" $plugin.deviceListStrategy }}
{{- /* A CDI spec names the driver's files by their paths on the host. */}}
{{- $driverRoot := $plugin.nvidiaDriverRoot | default ($usesCdi | ternary "/" "") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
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
      priorityClassName: {{ $plugin.priorityClassName | quote }}
      {{- with $plugin.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
      nodeSelector: {{ toJson $plugin.nvidiaNodeSelector }}
      tolerations: {{ toJson $plugin.tolerations }}
      containers:
        - name: device-plugin
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            - device-plugin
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
            - --state-dir=/state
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
            # These make NVIDIA's container runtime add the driver's libraries and every card.
            - { name: NVIDIA_VISIBLE_DEVICES, value: all }
            - { name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility" }
            {{- end }}
            {{- range $plugin.extraEnvs }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $plugin.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            runAsUser: 0 # the kubelet's folders are root's
          volumeMounts:
            - { name: device-plugins, mountPath: /var/lib/kubelet/device-plugins }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: state, mountPath: /state }
            - { name: device-config, mountPath: /device-config, readOnly: true }
            - { name: node-config, mountPath: /config, readOnly: true }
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
          hostPath: { path: {{ printf "%s/slicewise" $kubeletDir | quote }}, type: DirectoryOrCreate }
        - name: device-config
          configMap:
            name: {{ include "slicewise.name" (list . "scheduler-device") }}
        - name: node-config
          configMap:
            name: {{ $plugin.nodeConfiguration.externalConfigName | default (include "slicewise.name" $id) }}
        {{- if $usesCdi }}
        - name: cdi
          hostPath: { path: /var/run/cdi, type: DirectoryOrCreate }
        {{- end }}
        {{- with $driverRoot }}
        - name: driver-root
          hostPath: { path: {{ quote . }}, type: Directory }
        {{- end }}
{{- if and $plugin.createRuntimeClass $plugin.runtimeClassName }}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ quote $plugin.runtimeClassName }}
handler: nvidia
{{- end }}
{{- end }}
