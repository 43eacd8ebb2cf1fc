{{- $webhook := .Values.scheduler.admissionWebhook }}
{{- define "slicewise.concernsUs" -}}
{{- $resources := concat (list .Values.resourceName .Values.resourceVgpu "slicewise.io/rdma" "slicewise.io/rdma-proportional") (include "slicewise.unadvertised" . | fromJsonArray) | compact -}}
object.metadata.?annotations.orValue({}).exists(key, key in {{ include "slicewise.systemAnnotations" . }}) || {{ include "slicewise.containers" . }}.exists(c, {{ include "slicewise.limitsAny" $resources }} || {{ include "slicewise.asksForSlices" . }} || c.?resources.?limits.orValue({}).exists(resource, resource.startsWith("cambricon.com/mlu")))
{{- end }}
{{- define "slicewise.webhookEntry" -}}
admissionReviewVersions: [v1, v1beta1]
sideEffects: None
reinvocationPolicy: IfNeeded
clientConfig:
  {{- with .root.Values.scheduler.admissionWebhook.customURL }}
  {{- if .enabled }}
  url: {{ printf "https://%s:%d%s" .host (int .port) .path | quote }}
  {{- else }}
  service:
    name: {{ include "slicewise.name" (list $.root "scheduler") }}
    namespace: {{ $.root.Release.Namespace | quote }}
    port: {{ int $.root.Values.scheduler.service.httpPort }}
    path: /webhook
  {{- end }}
  {{- end }}
rules:
  - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced }
{{- range $name := list "objectSelector" "namespaceSelector" }}
{{- $given := get $.root.Values.scheduler.admissionWebhook $name | default dict }}
{{ $name }}:
  {{- with $given.matchLabels }}
  matchLabels: {{ toJson . }}
  {{- end }}
  matchExpressions:
    - { key: hami.io/webhook, operator: NotIn, values: [ignore] }
    {{- range $given.matchExpressions }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
    {{- with .skipped }}
    - { key: kubernetes.io/metadata.name, operator: NotIn, values: {{ uniq . | toJson }} }
    {{- end }}
{{- end }}
{{- if not .Values.cleanup }}
{{- if not .Values.scheduler.certManager.enabled }}
# The scheduler writes the certificate here. Rendering the empty Secret spares it the right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "slicewise.metadata" (list . "webhook") | nindent 2 }}
type: Opaque
{{- end }}
---
# Whoever issues the certificate writes each entry's CA bundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "slicewise.clusterMetadata" (list . "webhook") | nindent 2 }}
  {{- if .Values.scheduler.certManager.enabled }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "slicewise.name" (list . "webhook") }}
  {{- end }}
webhooks:
  - name: vgpu.hami.io
    failurePolicy: {{ $webhook.failurePolicy }}
    timeoutSeconds: 10
    matchConditions:
      - name: asks-for-gpus-or-carries-an-assignment
        expression: {{ include "slicewise.concernsUs" . | quote }}
    {{- include "slicewise.webhookEntry" (dict "root" . "skipped" $webhook.whitelistNamespaces) | nindent 4 }}
  {{- if eq (toString .Values.scheduler.overwriteEnv) "true" }}
  - name: hide-cards.slicewise.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    matchConditions:
      - name: asks-for-no-gpu
        expression: {{ printf "!(%s)" (include "slicewise.concernsUs" .) | quote }}
    {{- $skipped := concat (list .Release.Namespace) ($webhook.exemptNamespaces | default list) ($webhook.whitelistNamespaces | default list) }}
    {{- include "slicewise.webhookEntry" (dict "root" . "skipped" $skipped) | nindent 4 }}
  {{- end }}
{{- end }}
