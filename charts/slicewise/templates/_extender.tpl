{{/* The extender's arguments, as a YAML list. The tools read them too: see tools.yaml. */}}
{{- define "slicewise.extenderArgs" -}}
{{- $scheduler := .Values.scheduler }}
{{- $hasWebhook := $scheduler.admissionWebhook.enabled }}
{{- $nodeLabels := merge dict $scheduler.nodeLabelSelector (and .Values.global.managedNodeSelectorEnable .Values.global.managedNodeSelector | default dict) -}}
- scheduler
- --serve-mig-names={{ .Values.serveMigNames }}
- {{ printf "--resource-vgpu=%s" .Values.resourceVgpu | quote }}
- --http_bind=127.0.0.1:8080
- {{ printf "--metrics-bind-address=%s" $scheduler.metricsBindAddress | quote }}
{{- if $scheduler.trials.enabled }}
- --trial-bind=:8090
{{- end }}
{{- if $hasWebhook }}
- --webhook-bind=:{{ $scheduler.service.httpTargetPort }}
- --webhook-configuration={{ include "slicewise.name" (list . "webhook") }}
{{- end }}
{{- if and $hasWebhook $scheduler.certManager.enabled }}
- --cert_file=/tls/tls.crt
- --key_file=/tls/tls.key
{{- else if $hasWebhook }}
- --webhook-secret={{ .Release.Namespace }}/{{ include "slicewise.name" (list . "webhook") }}
{{- end }}
- --scheduler-name={{ .Values.schedulerName }}
- --node-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy }}
- --gpu-scheduler-policy={{ $scheduler.defaultSchedulerPolicy.gpuSchedulerPolicy }}
- --cambricon-mlu-name={{ .Values.mluResourceName }}
{{- with include "slicewise.vendorNames" . }}
- --vendors={{ . }}
{{- end }}
- --preemption={{ $scheduler.preemption }}
- --drain-failed-cards={{ $scheduler.drainFailedCards }}
- --gangs={{ $scheduler.gangs.enabled }}
- {{ printf "--gang-levels=%s" (join "," $scheduler.gangs.levels) | quote }}
- {{ printf "--gang-mend-timeout=%s" ($scheduler.gangs.mendTimeout | default "0s") | quote }}
- {{ printf "--take-over-schedulers=%s" (join "," $scheduler.takeOverSchedulers) | quote }}
{{- with include "slicewise.queuesName" . }}
- {{ printf "--queues=%s/%s" $.Release.Namespace . | quote }}
{{- end }}
{{- if $scheduler.advertiseShares }}
- --advertise-shares
{{- end }}
{{- if .Values.dra.enabled }}
- --dra
{{- end }}
{{- if $scheduler.defrag.enabled }}
- --defrag
- {{ printf "--defrag-after=%v" ($scheduler.defrag.after | default "0s") | quote }}
{{- end }}
- {{ printf "--usage-interval=%v" ($scheduler.usage.interval | default "0s") | quote }}
- {{ printf "--usage-labels=%s" (join "," $scheduler.usage.labels) | quote }}
- --foreign-nodes={{ $scheduler.foreignNodes }}
- {{ printf "--resize-namespaces=%s" (join "," $scheduler.resizeNamespaces) | quote }}
- --device-affinity={{ $scheduler.deviceAffinity }}
- --gpu-memory-allocatable-per-gpu={{ $scheduler.gpuMemoryAllocatablePerGpu }}
- {{ printf "--resource-aliases=%s" (include "slicewise.pairs" .Values.resourceAliases) | quote }}
- {{ printf "--node-label-selector=%s" (include "slicewise.pairs" $nodeLabels) | quote }}
- --node-lock-timeout={{ $scheduler.nodeLockExpire | default "5m" }}
- --node-lock-retry-timeout={{ sub $scheduler.bindTimeoutSeconds 2 }}s
- --force-overwrite-default-scheduler={{ $scheduler.forceOverwriteDefaultScheduler }}
- --allow-privileged={{ $scheduler.allowPrivileged }}
{{- with $scheduler.allowPrivilegedNamespaces }}
- {{ printf "--allow-privileged-namespaces=%s" (join "," .) | quote }}
{{- end }}
- --release-init-early={{ $scheduler.releaseInitEarly }}
- --subtract-foreign-memory={{ $scheduler.subtractForeignMemory }}
- --legacy-metrics={{ .Values.legacyMetrics }}
- --pod-metrics={{ $scheduler.podMetrics }}
- --leader-elect={{ $scheduler.leaderElect }}
- --kube-scheduler-config=/config/config.yaml
- --kube-scheduler-pipe=/gate/config.yaml
- --device-config-file=/device-config/device-config.yaml
{{- range $scheduler.extender.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{/* The ConfigMaps of usage, as JSON. */}}
{{- define "slicewise.usageNames" -}}
{{- $names := list "slicewise-usage" }}
{{- range untilStep 1 49 1 }}
{{- $names = append $names (print "slicewise-usage-" .) }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* That of their ConfigMap, or nothing if there are no queues. */}}
{{- define "slicewise.queuesName" -}}
{{- with .Values.scheduler.queues }}
{{- .existingConfigMap | default (empty (or .config .text) | ternary "" (include "slicewise.name" (list $ "queues"))) }}
{{- end }}
{{- end }}
