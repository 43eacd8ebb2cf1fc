{{- include "slicewise.settle" . }}
{{- define "slicewise.spreadReplicas" -}}
podAntiAffinity:
  preferredDuringSchedulingIgnoredDuringExecution:
    - weight: 100
      podAffinityTerm:
        topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "slicewise.selector" . | nindent 12 }}
{{- end }}
{{- if not .Values.cleanup }}
{{- $scheduler := .Values.scheduler }}
{{- $id := list . "scheduler" }}
{{- if and (gt $scheduler.replicas 1) (not $scheduler.leaderElect) }}
{{- fail "several replicas would over-commit cards without scheduler.leaderElect; turn it on, or set scheduler.replicas to 1" }}
{{- end }}
{{- $service := $scheduler.service }}
{{- $kubeScheduler := $scheduler.kubeScheduler }}
{{- $hasWebhook := $scheduler.admissionWebhook.enabled }}
{{- $hasCertManager := and $hasWebhook $scheduler.certManager.enabled }}
{{- $metricsPort := splitList ":" $scheduler.metricsBindAddress | last | atoi }}
{{- $ports := list 8080 8090 $service.httpTargetPort $metricsPort $kubeScheduler.metrics.port }}
{{- if ne (len $ports) (len (uniq $ports)) }}
{{- fail "scheduler.service.httpTargetPort, scheduler.metricsBindAddress and scheduler.kubeScheduler.metrics.port need a port each, other than 8080 and 8090" }}
{{- end }}
{{- $configs := print (include (print .Template.BasePath "/kube-scheduler-config.yaml") .) (include "slicewise.deviceConfig" .) }}
{{- $annotations := dict "checksum/config" (sha256sum $configs) }}
{{- $podSecurity := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if and .Values.platform.openshift (ne .Release.Namespace "kube-system") }}
{{- /* OpenShift gives a project's pods their user, but not those of kube-system. */}}
{{- $podSecurity = omit $podSecurity "runAsUser" "runAsGroup" }}
{{- $_ := set $annotations "openshift.io/required-scc" "restricted-v2" }}
{{- end }}
{{- $security := set (include "slicewise.noPrivileges" . | fromYaml) "readOnlyRootFilesystem" true }}
{{- $extenderSecurity := include "slicewise.securityContext" (list $security $scheduler.extender.securityContext) }}
{{- $extenderResources := include "slicewise.resources" (list $scheduler.extender.resources "100m" "256Mi") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
spec:
  replicas: {{ $scheduler.replicas }}
  strategy:
    type: {{ $scheduler.leaderElect | ternary "RollingUpdate" "Recreate" }}
  selector:
    matchLabels:
      {{- include "slicewise.selector" $id | nindent 6 }}
  template:
    metadata:
      {{- include "slicewise.podMetadata" (dict "id" $id "section" $scheduler "annotations" $annotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "slicewise.name" $id }}
      priorityClassName: {{ $scheduler.priorityClassName | quote }}
      imagePullSecrets: {{ include "slicewise.pullSecrets" (list . $kubeScheduler.image.pullSecrets) }}
      {{- with $scheduler.nodeName }}
      nodeName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ include "slicewise.strings" (list $scheduler.nodeSelector) }}
      tolerations: {{ toJson $scheduler.tolerations }}
      affinity: {{ include "slicewise.overridden" (list (include "slicewise.spreadReplicas" $id | fromYaml) $scheduler.affinity) }}
      {{- with $scheduler.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
      securityContext: {{ include "slicewise.overridden" (list $podSecurity $scheduler.podSecurityContext) }}
      initContainers:
        - name: make-pipe
          {{- include "slicewise.image" . | nindent 10 }}
          command: [sh, -c, "rm -f /gate/config.yaml && mkfifo /gate/config.yaml"]
          volumeMounts:
            - { name: gate, mountPath: /gate }
          resources: {{ $extenderResources }}
          securityContext: {{ $extenderSecurity }}
      containers:
        - name: extender
          {{- include "slicewise.image" . | nindent 10 }}
          args:
            {{- include "slicewise.extenderArgs" . | nindent 12 }}
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: POD_NAMESPACE, valueFrom: { fieldRef: { fieldPath: metadata.namespace } } }
            {{- if .Values.dra.enabled }}
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            {{- end }}
            {{- include "slicewise.variables" $scheduler.extender.extraEnvs | indent 12 }}
          lifecycle:
            preStop:
              sleep: { seconds: 3 } # until the API server has stopped sending pods to this replica
          ports:
            {{- if $hasWebhook }}
            - { name: webhook, containerPort: {{ $service.httpTargetPort }} }
            {{- end }}
            - { name: metrics, containerPort: {{ $metricsPort }} }
          readinessProbe:
            httpGet: { path: /readyz/webhook, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /livez, port: metrics }
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: gate, mountPath: /gate }
            - { name: config, mountPath: /config, readOnly: true }
            - { name: device-config, mountPath: /device-config, readOnly: true }
            {{- if $hasCertManager }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
          resources: {{ $extenderResources }}
          securityContext: {{ $extenderSecurity }}
        - name: kube-scheduler
          image: {{ include "slicewise.kubeSchedulerImage" . | quote }}
          imagePullPolicy: {{ $kubeScheduler.image.pullPolicy | default "IfNotPresent" }}
          command:
            - kube-scheduler
            - --config=/gate/config.yaml # a named pipe, so that it waits here until the extender is ready
            {{- if $kubeScheduler.metrics.enabled }}
            - --secure-port={{ $kubeScheduler.metrics.port }}
            - --authentication-skip-lookup=true # tokens need no ConfigMap of kube-system
            {{- else }}
            - --secure-port=0
            {{- end }}
            {{- range concat $kubeScheduler.extraArgs $kubeScheduler.extraNewArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $kubeScheduler.metrics.enabled }}
          ports:
            - { name: kube-scheduler, containerPort: {{ $kubeScheduler.metrics.port }} }
          {{- end }}
          # This asks the extender. Without one that can place pods, kube-scheduler is stopped, and so gives up the Lease.
          livenessProbe:
            httpGet: { path: /healthz, port: {{ $metricsPort }} }
            initialDelaySeconds: 10
            periodSeconds: 1
            timeoutSeconds: 2
            failureThreshold: 3
            terminationGracePeriodSeconds: 2
          volumeMounts:
            - { name: gate, mountPath: /gate, readOnly: true }
          resources: {{ include "slicewise.resources" (list $kubeScheduler.resources "100m" "128Mi") }}
          securityContext: {{ include "slicewise.securityContext" (list $security $kubeScheduler.securityContext) }}
      volumes:
        - name: device-config
          configMap:
            name: {{ include "slicewise.name" (list . "scheduler-device") }}
        {{- if $hasCertManager }}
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
  {{- include "slicewise.metadata" (append $id $service) | nindent 2 }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector:
    {{- include "slicewise.selector" $id | nindent 4 }}
  ports:
    {{- if $hasWebhook }}
    - name: webhook
      port: {{ $service.httpPort }}
      targetPort: webhook
      {{- if eq $service.type "NodePort" }}
      {{- include "slicewise.nodePort" (list . $service.schedulerPort) | nindent 6 }}
      {{- end }}
    {{- end }}
    - name: metrics
      port: {{ $service.monitorPort }}
      targetPort: metrics
      {{- if eq $service.type "NodePort" }}
      {{- include "slicewise.nodePort" (list . $service.monitorPort) | nindent 6 }}
      {{- end }}
    {{- if $kubeScheduler.metrics.enabled }}
    - { name: kube-scheduler, port: {{ $kubeScheduler.metrics.port }}, targetPort: kube-scheduler }
    {{- end }}
    {{- if $scheduler.trials.enabled }}
    - { name: trials, port: {{ $scheduler.trials.port }}, targetPort: 8090 }
    {{- end }}
{{- if gt $scheduler.replicas 1 }}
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
