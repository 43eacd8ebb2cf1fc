{{- $scheduler := .Values.scheduler }}
{{- $id := list . "scheduler" }}
{{- $nodeLabels := list }}
{{- range $key, $value := $scheduler.nodeLabelSelector }}
{{- $nodeLabels = append $nodeLabels (printf "%s=%v" $key $value) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "slicewise.selector" $id | nindent 8 }}
        hami.io/webhook: ignore
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/kube-scheduler-config.yaml") . | sha256sum }}
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
      priorityClassName: {{ $scheduler.priorityClassName | quote }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" . }}
      nodeSelector: {{ toJson $scheduler.nodeSelector }}
      tolerations: {{ toJson $scheduler.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: extender
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            - scheduler
            - --http_bind=127.0.0.1:8080
            - --webhook-bind=:8443
            - --metrics-bind-address=:9395
            - --webhook-secret={{ .Release.Namespace }}/{{ include "slicewise.name" (list . "webhook") }}
            - --webhook-configuration={{ include "slicewise.name" (list . "webhook") }}
            - --scheduler-name={{ .Values.schedulerName }}
            - --node-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy }}
            - --gpu-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.gpuSchedulerPolicy }}
            - {{ printf "--node-label-selector=%s" (join "," $nodeLabels) | quote }}
            - --node-lock-timeout={{ $scheduler.nodeLockExpire }}
            - --force-overwrite-default-scheduler={{ $scheduler.forceOverwriteDefaultScheduler }}
            - --allow-privileged={{ $scheduler.allowPrivileged }}
            - --overwrite-env={{ $scheduler.overwriteEnv }}
            - --default-mem={{ int $scheduler.defaultMem }}
            - --default-cores={{ int $scheduler.defaultCores }}
            - --default-gpu={{ int $scheduler.defaultGPUNum }}
            - --gpu-core-policy={{ .Values.devices.nvidia.gpuCorePolicy }}
            - {{ printf "--runtime-class-name=%s" (.Values.devicePlugin.runtimeClassName | default "") | quote }}
            - --resource-name={{ .Values.resourceName }}
            - --resource-mem={{ .Values.resourceMem }}
            - --resource-mem-percentage={{ .Values.resourceMemPercentage }}
            - --resource-cores={{ .Values.resourceCores }}
            - --resource-priority={{ .Values.resourcePriority }}
            {{- range $scheduler.extender.extraArgs }}
            - {{ quote . }}
            {{- end }}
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
          resources: {{ toJson $scheduler.extender.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            readOnlyRootFilesystem: true
        - name: kube-scheduler
          {{- with $scheduler.kubeScheduler.image }}
          {{- /* Managed clusters add a suffix, such as -eks-1234, that the public image lacks. */}}
          {{- $tag := .tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" $.Capabilities.KubeVersion.Version) }}
          image: {{ printf "%s:%s" (list .registry .repository | compact | join "/") $tag | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [kube-scheduler, --config=/config/config.yaml, --secure-port=0]
          volumeMounts:
            - { name: config, mountPath: /config, readOnly: true }
          resources: {{ toJson $scheduler.kubeScheduler.resources }}
          securityContext:
            {{- include "slicewise.noPrivileges" . | nindent 12 }}
            readOnlyRootFilesystem: true
      volumes:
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
