{{- $plugin := .Values.devicePlugin }}
{{- if $plugin.enabled }}
{{- $id := list . "device-plugin" }}
{{- $kubeletDir := clean $plugin.pluginPath | dir }}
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
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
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
            - --resource-name={{ .Values.resourceName }}
            - --device-split-count={{ int $plugin.deviceSplitCount }}
            - --device-memory-scaling={{ $plugin.deviceMemoryScaling }}
            - --device-cores-scaling={{ $plugin.deviceCoreScaling }}
            - --disable-core-limit={{ $plugin.disablecorelimit }}
            - --libcuda-log-level={{ int .Values.devices.nvidia.libCudaLogLevel }}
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
            {{- if $plugin.nvidiaDriverRoot }}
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
        {{- with $plugin.nvidiaDriverRoot }}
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
