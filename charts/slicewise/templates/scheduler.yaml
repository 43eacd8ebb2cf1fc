{{- if not .Values.cleanup }}
{{- $scheduler := .Values.scheduler }}
{{- $id := list . "scheduler" }}
{{- if and (gt (int $scheduler.replicas) 1) (not $scheduler.leaderElect) }}
{{- fail "several replicas would over-commit cards without scheduler.leaderElect; turn it on, or set scheduler.replicas to 1" }}
{{- end }}
{{- $nodeLabels := merge dict ($scheduler.nodeLabelSelector | default dict) (and .Values.global.managedNodeSelectorEnable .Values.global.managedNodeSelector | default dict) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  replicas: {{ int $scheduler.replicas }}
  strategy:
    type: {{ $scheduler.leaderElect | ternary "RollingUpdate" "Recreate" }}
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slicewise.selector" $id | nindent 8 }}
        hami.io/webhook: ignore
      annotations:
        {{- include "slicewise.checksum" (list . "kube-scheduler-config.yaml" "device-config.yaml") | nindent 8 }}
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
      priorityClassName: {{ $scheduler.priorityClassName | quote }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
      nodeSelector: {{ toJson $scheduler.nodeSelector }}
      tolerations: {{ toJson $scheduler.tolerations }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "slicewise.selector" $id | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: make-pipe
          {{- include "slicewise.image" . | nindent 10 }}
          command: [sh, -c, "rm -f /gate/config.yaml && mkfifo /gate/config.yaml"]
          volumeMounts:
            - { name: gate, mountPath: /gate }
          resources: {{ toJson $scheduler.extender.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            readOnlyRootFilesystem: true
      containers:
        - name: extender
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            - scheduler
            - --serve-mig-names={{ .Values.serveMigNames }}
            - {{ printf "--resource-vgpu=%s" .Values.resourceVgpu | quote }}
            - --http_bind=127.0.0.1:8080
            - --webhook-bind=:8443
            - --metrics-bind-address=:9395
            {{- if $scheduler.trials.enabled }}
            - --trial-bind=:8090
            {{- end }}
            {{- if $scheduler.certManager.enabled }}
            - --cert_file=/tls/tls.crt
            - --key_file=/tls/tls.key
            {{- else }}
            - --webhook-secret={{ .Release.Namespace }}/{{ include "slicewise.name" (list . "webhook") }}
            {{- end }}
            - --webhook-configuration={{ include "slicewise.name" (list . "webhook") }}
            - --scheduler-name={{ .Values.schedulerName }}
            - --node-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy }}
            - --gpu-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.gpuSchedulerPolicy }}
            - --cambricon-mlu-name={{ .Values.mluResourceName }}
            - --preemption={{ $scheduler.preemption }}
            - {{ printf "--resize-namespaces=%s" (join "," $scheduler.resizeNamespaces) | quote }}
            - --device-affinity={{ $scheduler.deviceAffinity }}
            - --gpu-memory-allocatable-per-gpu={{ int $scheduler.gpuMemoryAllocatablePerGpu }}
            - {{ printf "--resource-aliases=%s" (include "slicewise.pairs" .Values.resourceAliases) | quote }}
            - {{ printf "--node-label-selector=%s" (include "slicewise.pairs" $nodeLabels) | quote }}
            - --node-lock-timeout={{ $scheduler.nodeLockExpire }}
            - --force-overwrite-default-scheduler={{ $scheduler.forceOverwriteDefaultScheduler }}
            - --allow-privileged={{ $scheduler.allowPrivileged }}
            - --release-init-early={{ $scheduler.releaseInitEarly }}
            - --subtract-foreign-memory={{ $scheduler.subtractForeignMemory }}
            - --legacy-metrics={{ .Values.legacyMetrics }}
            - --leader-elect={{ $scheduler.leaderElect }}
            - --kube-scheduler-config=/config/config.yaml
            - --kube-scheduler-pipe=/gate/config.yaml
            - --device-config-file=/device-config/device-config.yaml
            {{- range $scheduler.extender.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
          lifecycle:
            preStop:
              sleep: { seconds: 3 } # until the API server has stopped sending pods to this replica
          ports:
            - { name: webhook, containerPort: 8443 }
            - { name: metrics, containerPort: 9395 }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: gate, mountPath: /gate }
            - { name: config, mountPath: /config, readOnly: true }
            - { name: device-config, mountPath: /device-config, readOnly: true }
            {{- if $scheduler.certManager.enabled }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
          resources: {{ toJson $scheduler.extender.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            readOnlyRootFilesystem: true
        - name: kube-scheduler
          {{- $image := $scheduler.kubeScheduler.image }}
          {{- if kindIs "string" $image }}{{/* as in HAMi v2.4 */}}
          {{- $image = dict "repository" $image "tag" $scheduler.kubeScheduler.imageTag "pullPolicy" "IfNotPresent" }}
          {{- end }}
          {{- with $image }}
          {{- /* Managed clusters add a suffix, such as -eks-1234, that the public image lacks. */}}
          {{- $tag := .tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" $.Capabilities.KubeVersion.Version) }}
          image: {{ printf "%s:%v" (list .registry .repository | compact | join "/") $tag | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          # A named pipe, so that it waits here until the extender is ready.
          command: [kube-scheduler, --config=/gate/config.yaml, --secure-port=0]
          # This asks the extender. Without one, kube-scheduler is stopped, and so gives up the Lease.
          livenessProbe:
            httpGet: { path: /healthz, port: 9395 }
            initialDelaySeconds: 10
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 3
            terminationGracePeriodSeconds: 2
          volumeMounts:
            - { name: gate, mountPath: /gate, readOnly: true }
          resources: {{ toJson $scheduler.kubeScheduler.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            readOnlyRootFilesystem: true
      volumes:
        - name: device-config
          configMap:
            name: {{ include "slicewise.name" (list . "scheduler-device") }}
        {{- if $scheduler.certManager.enabled }}
        - name: tls
          secret:
            secretName: {{ include "slicewise.name" (list . "webhook") }}-tls
        {{- end }}
        - name: gate
          emptyDir: { medium: Memory, sizeLimit: 1Mi }
        - name: tmp
          emptyDir: { medium: Memory, sizeLimit: 8Mi }
        - name: config
          configMap:
            name: {{ include "slicewise.name" $id }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  selector:
    {{- include "slicewise.selector" $id | nindent 4 }}
  ports:
    - { name: webhook, port: {{ int $scheduler.service.httpPort }}, targetPort: webhook }
    - { name: metrics, port: {{ int $scheduler.service.monitorPort }}, targetPort: metrics }
    {{- if $scheduler.trials.enabled }}
    - { name: trials, port: {{ int $scheduler.trials.port }}, targetPort: 8090 }
    {{- end }}
{{- if gt (int $scheduler.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
{{- end }}
{{- end }}
