{{- $mlu := .Values.cambricon }}
{{- if $mlu.enabled }}
{{- $id := list . "mlu-plugin" }}
{{- $plugin := .Values.devicePlugin }}
{{- $stateDir := include "slicewise.stateDir" . }}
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
      serviceAccountName: {{ include "slicewise.name" (list . "device-plugin") }}
      priorityClassName: {{ $plugin.priorityClassName | quote }}
      nodeSelector: {{ toJson $mlu.nodeSelector }}
      {{- with and $plugin.enabled (include "slicewise.gpuNodeSelector" . | fromJson) }}
      # A node has one agent.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $key, $value := . }}
              - matchExpressions: [{ key: {{ quote $key }}, operator: NotIn, values: [{{ quote $value }}] }]
              {{- end }}
      {{- end }}
      tolerations: {{ toJson $mlu.tolerations }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
      containers:
        - name: device-plugin
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            {{- include "slicewise.agentCommand" . | nindent 12 }}
            - --config-file=/device-config/device-config.yaml
            - {{ printf "--state-dir=%s" $stateDir | quote }}
            - --mode={{ $mlu.mode }}
            {{- include "slicewise.mluFlags" . | nindent 12 }}
            {{- with $mlu.emulate }}
            - {{ printf "--emulate=%s" . | quote }}
            {{- end }}
            {{- range $mlu.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
          resources: {{ toJson $mlu.resources }}
          ports:
            - { name: metrics, containerPort: 9394 }
          securityContext:
            {{- if $mlu.emulate }}
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            {{- else }}
            privileged: true # no container runtime of Cambricon's opens the cards to us
            {{- end }}
            runAsUser: 0
          volumeMounts:
            - { name: device-plugins, mountPath: /var/lib/kubelet/device-plugins }
            - { name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true }
            - { name: state, mountPath: {{ quote $stateDir }} }
            - { name: device-config, mountPath: /device-config, readOnly: true }
            - { name: node-config, mountPath: /config, readOnly: true }
            {{- if not $mlu.emulate }}
            - { name: dev, mountPath: /dev } # with the nodes of instances that are made later
            - { name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
      volumes:
        - name: device-plugins
          hostPath: { path: {{ quote $plugin.pluginPath }}, type: Directory }
        - name: pod-resources
          hostPath: { path: {{ printf "%s/pod-resources" (clean $plugin.pluginPath | dir) | quote }}, type: DirectoryOrCreate }
        - name: state
          hostPath: { path: {{ quote $stateDir }}, type: DirectoryOrCreate }
        - name: device-config
          configMap:
            name: {{ include "slicewise.name" (list . "scheduler-device") }}
        - name: node-config
          configMap:
            name: {{ $plugin.nodeConfiguration.externalConfigName | default (include "slicewise.name" (list . "device-plugin")) }}
        {{- if not $mlu.emulate }}
        - name: dev
          hostPath: { path: /dev, type: Directory }
        - name: driver-root
          hostPath: { path: /, type: Directory }
        {{- end }}
{{- end }}
