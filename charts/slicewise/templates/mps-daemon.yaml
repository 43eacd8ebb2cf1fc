{{- if not .Values.cleanup }}
{{- $plugin := .Values.devicePlugin }}
{{- if and $plugin.enabled (not $plugin.emulate) (or $plugin.mps.enabled (eq $plugin.mode "mps")) }}
{{- $id := list . "mps-daemon" }}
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
      labels:
        {{- include "slicewise.selector" $id | nindent 8 }}
        hami.io/webhook: ignore
    spec:
      automountServiceAccountToken: false
      hostPID: true # the MPS server does not start without it
      {{- include "slicewise.onGpuNodes" . | nindent 6 }}
      containers:
        - name: mps-daemon
          {{- include "slicewise.image" . | nindent 10 }}
          args: [mps-daemon, --mps-dir=/mps, --shm-dir=/dev/shm, --multi-user={{ $plugin.mps.multiUser }}]
          env:
            {{- include "slicewise.driverVariables" . | nindent 12 }}
            {{- range $plugin.extraEnvs }}
            - {{ toJson . }}
            {{- end }}
          resources: {{ toJson $plugin.mps.resources }}
          securityContext:
            runAsUser: 0
            capabilities: { add: [SYS_ADMIN] } # to set compute modes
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
