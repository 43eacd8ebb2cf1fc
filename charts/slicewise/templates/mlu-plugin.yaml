{{- include "slicewise.settle" . }}
{{- $mlu := .Values.cambricon }}
{{- if $mlu.enabled }}
{{- $id := list . "mlu-plugin" }}
{{- $plugin := .Values.devicePlugin }}
{{- $stateDir := include "slicewise.stateDir" . }}
{{- $resources := include "slicewise.resources" (list $mlu.resources "50m" "128Mi") }}
{{- /* No container runtime of Cambricon's opens the cards to us. */}}
{{- $security := empty $mlu.emulate | ternary (dict "privileged" true) (include "slicewise.noPrivileges" . | fromYaml) }}
{{- $_ := set $security "runAsUser" 0 }}
{{- /* A node has one agent, so each of the given terms must also miss one of the GPU nodes' labels. */}}
{{- $affinity := deepCopy $mlu.affinity }}
{{- with and $plugin.enabled (include "slicewise.gpuNodeSelector" . | fromJson) }}
  {{- $nodeAffinity := $affinity.nodeAffinity | default dict }}
  {{- $givenTerms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" (list dict) $nodeAffinity }}
  {{- $terms := list }}
  {{- range $key, $value := . }}
    {{- $misses := dict "key" $key "operator" "NotIn" "values" (list $value) }}
    {{- range $givenTerms }}
      {{- $terms = append $terms (set (deepCopy .) "matchExpressions" (append (.matchExpressions | default list) $misses)) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $nodeAffinity "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
  {{- $_ = set $affinity "nodeAffinity" $nodeAffinity }}
{{- end }}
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
      {{- include "slicewise.podMetadata" (dict "id" $id "section" $mlu "annotations" (include "slicewise.nodeAnnotations" $id | fromYaml)) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "slicewise.name" (list . "device-plugin") }}
      priorityClassName: {{ $plugin.priorityClassName | quote }}
      nodeSelector: {{ include "slicewise.strings" (list $mlu.nodeSelector) }}
      affinity: {{ toJson $affinity }}
      tolerations: {{ toJson $mlu.tolerations }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" (list . list) }}
      securityContext: {{ include "slicewise.nodeSecurityContext" (list . $mlu.podSecurityContext) }}
      {{- include "slicewise.relabel" (list . $resources (list "state")) | nindent 6 }}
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
          resources: {{ $resources }}
          {{- include "slicewise.agentPorts" (list . $mlu.extraArgs) | nindent 10 }}
          securityContext: {{ include "slicewise.securityContext" (list $security $mlu.securityContext) }}
          volumeMounts:
            {{- include "slicewise.agentMounts" . | nindent 12 }}
            {{- if not $mlu.emulate }}
            - { name: dev, mountPath: /dev } # with the nodes of instances that are made later
            - { name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
      volumes:
        {{- include "slicewise.agentVolumes" . | nindent 8 }}
        {{- if not $mlu.emulate }}
        - name: dev
          hostPath: { path: /dev, type: Directory }
        - name: driver-root
          hostPath: { path: /, type: Directory }
        {{- end }}
{{- end }}
