{{- include "slicewise.settle" . }}
{{- define "slicewise.extenderEntry" -}}
{{- if and .Values.scheduler.certManager.enabled .Values.scheduler.admissionWebhook.enabled -}}
- urlPrefix: https://127.0.0.1:8080
  enableHTTPS: true
  tlsConfig: { insecure: true } # the pod's own loopback, which the certificate does not name
{{- else -}}
- urlPrefix: http://127.0.0.1:8080
{{- end }}
{{- end }}
{{- if not .Values.cleanup }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "slicewise.metadata" (list . "scheduler") | nindent 2 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection:
      leaderElect: {{ .Values.scheduler.leaderElect }}
      # A leader that vanishes is replaced within the duration and two retries.
      leaseDuration: 12s
      renewDeadline: 9s
      retryPeriod: 1500ms
      resourceName: {{ .Values.schedulerName | quote }}
      resourceNamespace: {{ .Release.Namespace | quote }}
    clientConnection:
      qps: 200
      burst: 400
    # Sampling happens before the extender is called, and would hide nodes that have room.
    percentageOfNodesToScore: 100
    podMaxBackoffSeconds: 4
    profiles:
      - schedulerName: {{ .Values.schedulerName | quote }}
        {{- if not .Values.scheduler.kubeScheduler.dynamicResources }}
        # If a DeviceClass maps one of a pod's resources, this plugin looks for the pod's others on the nodes.
        plugins:
          multiPoint:
            disabled: [{ name: DynamicResources }]
        {{- end }}
        pluginConfig:
          - name: NodeResourcesFit
            args:
              # The extender counts every other resource of this group against the node's allocatable.
              ignoredResourceGroups: {{ include "slicewise.countedGroups" . }}
              ignoredResources: {{ include "slicewise.unadvertised" . }}
          - name: PodTopologySpread
            args:
              defaultingType: List
              defaultConstraints: []
    extenders:
      # No managedResources: a pod whose resources were all missing from such a list would be bound without us.
      {{- include "slicewise.extenderEntry" . | nindent 6 }}
        filterVerb: filter
        prioritizeVerb: prioritize
        preemptVerb: preempt
        nodeCacheCapable: true
        weight: 1 # at 2 or more, a pod's own soft affinity loses
        httpTimeout: {{ .Values.scheduler.bindTimeoutSeconds }}s
      # The bind of a gang's member waits for the others, so binds have a timeout of their own.
      {{- include "slicewise.extenderEntry" . | nindent 6 }}
        bindVerb: bind
        nodeCacheCapable: true
        httpTimeout: {{ add .Values.scheduler.bindTimeoutSeconds 600 }}s
{{- end }}
