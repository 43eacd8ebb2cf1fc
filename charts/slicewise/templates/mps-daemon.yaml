{{- include "slicewise.settle" . }}
{{- if not .Values.cleanup }}
{{- $plugin := .Values.devicePlugin }}
{{- if and $plugin.enabled (not $plugin.emulate) (or $plugin.mps.enabled (eq $plugin.mode "mps")) }}
{{- $id := list . "mps-daemon" }}
{{- $mps := $plugin.mps }}
{{- $resources := include "slicewise.resources" (list $mps.resources "50m" "128Mi") }}
{{- /* The capability is to set compute modes. */}}
{{- $security := dict "runAsUser" 0 "capabilities" (dict "add" (list "SYS_ADMIN")) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  # Its clients would die with it, so an upgrade waits until the operator deletes each pod.
  updateStrategy: { type: OnDelete }
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  template:
    metadata:
      {{- include "slicewise.podMetadata" (dict "id" $id "section" $mps "annotations" (include "slicewise.nodeAnnotations" $id | fromYaml)) | nindent 6 }}
    spec:
      {{- if .Values.platform.openshift }}
      serviceAccountName: {{ include "slicewise.name" (list . "device-plugin") }} # only for its constraints
      {{- end }}
      automountServiceAccountToken: false
      hostPID: true # the MPS server does not start without it
      {{- include "slicewise.onGpuNodes" . | nindent 6 }}
      affinity: {{ $mps.affinity | default $plugin.affinity | toJson }}
      securityContext: {{ include "slicewise.nodeSecurityContext" (list . $mps.podSecurityContext) }}
      {{- include "slicewise.relabel" (list . $resources (list "mps" "shm")) | nindent 6 }}
      containers:
        - name: mps-daemon
          {{- include "slicewise.image" . | nindent 10 }}
          args: [mps-daemon, --mps-dir=/mps, --shm-dir=/dev/shm, --multi-user={{ $mps.multiUser }}]
          env:
            {{- include "slicewise.driverVariables" . | nindent 12 }}
            {{- include "slicewise.variables" $plugin.extraEnvs | indent 12 }}
          resources: {{ $resources }}
          securityContext: {{ include "slicewise.securityContext" (list $security $mps.securityContext) }}
          volumeMounts:
            - { name: mps, mountPath: /mps }
            - { name: shm, mountPath: /dev/shm }
            {{- if $plugin.nvidiaDriverRoot }}
            - { name: driver-root, mountPath: /driver-root, readOnly: true, mountPropagation: HostToContainer }
            {{- end }}
      volumes:
        - name: mps
          hostPath: { path: {{ printf "%s/mps" (include "slicewise.stateDir" .) | quote }}, type: DirectoryOrCreate }
        - name: shm
          hostPath: { path: /dev/shm/slicewise-mps, type: DirectoryOrCreate }
        {{- with $plugin.nvidiaDriverRoot }}
        - name: driver-root
          hostPath: { path: {{ quote . }}, type: Directory }
        {{- end }}
{{- end }}
{{- end }}
