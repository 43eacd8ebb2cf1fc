{{- include "slicewise.settle" . }}
{{- $webhook := .Values.scheduler.admissionWebhook }}
{{- /* Takes a list: the root context, and what follows /webhook in the route. */}}
{{- define "slicewise.webhookClient" -}}
{{- $root := first . -}}
clientConfig:
  {{- with $root.Values.scheduler.admissionWebhook.customURL }}
  {{- if .enabled }}
  url: {{ printf "https://%s:%d%s%s" .host .port .path (last $) | quote }}
  {{- else }}
  service:
    name: {{ include "slicewise.name" (list $root "scheduler") }}
    namespace: {{ $root.Release.Namespace | quote }}
    port: {{ $root.Values.scheduler.service.httpPort }}
    path: /webhook{{ last $ }}
  {{- end }}
  {{- end }}
{{- end }}
{{- define "slicewise.webhookEntry" -}}
{{- $webhook := .root.Values.scheduler.admissionWebhook -}}
admissionReviewVersions: [v1, v1beta1]
sideEffects: None
reinvocationPolicy: IfNeeded
{{ include "slicewise.webhookClient" (list .root "") }}
rules:
  - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced }
matchConditions:
  - name: {{ .condition }}
    expression: {{ quote .expression }}
  {{- if and .skipped (not $webhook.manageNamespaceSelector) }}
  - name: not-in-a-skipped-namespace
    expression: {{ printf "!(request.namespace in %s)" (toStrings .skipped | uniq | toJson) | quote }}
  {{- end }}
{{- range $name := list "objectSelector" (and $webhook.manageNamespaceSelector "namespaceSelector") | compact }}
{{- $given := get $webhook $name }}
{{ $name }}:
  {{- with $given.matchLabels }}
  matchLabels: {{ include "slicewise.strings" (list .) }}
  {{- end }}
  matchExpressions:
    - { key: hami.io/webhook, operator: NotIn, values: [ignore] }
    {{- range $given.matchExpressions | default list }}
    - {{ toJson . }}
    {{- end }}
    {{- if and $.skipped (eq $name "namespaceSelector") }}
    - { key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toStrings $.skipped | uniq | toJson }} }
    {{- end }}
{{- end }}
{{- end }}
{{- if and $webhook.enabled (not .Values.cleanup) }}
{{- with and $webhook.customURL.enabled (get (include "slicewise.hamiNodePorts" . | fromJson) (toString $webhook.customURL.port)) }}
{{- fail (printf "scheduler.admissionWebhook.customURL leads to HAMi's Service %s, so every GPU pod would be refused; set its port and scheduler.service.schedulerPort to a free node port, and scheduler.service.type to NodePort" .) }}
{{- end }}
{{- /* AKS would add to the namespaceSelector, which Helm 4 then could not apply. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- if .Values.scheduler.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/%s" .Release.Namespace (include "slicewise.name" (list . "webhook"))) }}
{{- else }}
# The scheduler writes the certificate here. Rendering the empty Secret spares it the right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "slicewise.metadata" (list . "webhook") | nindent 2 }}
type: Opaque
{{- end }}
{{- $annotations = include "slicewise.strings" (list $annotations $webhook.annotations) | fromJson }}
{{- $concernsUs := include "slicewise.concernsUs" . }}
{{- if .Values.dra.enabled }}
{{- $concernsUs = printf "(%s) || size(object.spec.?resourceClaims.orValue([])) > 0" $concernsUs }}
{{- end }}
---
# Whoever issues the certificate writes each entry's CA bundle.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "slicewise.clusterMetadata" (list . "webhook" (dict "annotations" $annotations)) | nindent 2 }}
webhooks:
  - name: vgpu.hami.io
    failurePolicy: {{ $webhook.failurePolicy }}
    timeoutSeconds: 10
    {{- include "slicewise.webhookEntry" (dict "root" . "condition" "asks-for-gpus-or-carries-an-assignment" "expression" $concernsUs "skipped" $webhook.whitelistNamespaces) | nindent 4 }}
  {{- if .Values.scheduler.overwriteEnv }}
  - name: hide-cards.slicewise.io
    failurePolicy: Ignore
    timeoutSeconds: 3
    {{- $skipped := concat (list .Release.Namespace) $webhook.exemptNamespaces $webhook.whitelistNamespaces }}
    {{- include "slicewise.webhookEntry" (dict "root" . "condition" "asks-for-no-gpu" "expression" (printf "!(%s)" $concernsUs) "skipped" $skipped) | nindent 4 }}
  {{- end }}
  {{- if .Values.dra.enabled }}
  {{- include "slicewise.claimWebhooks" . | trim | nindent 2 }}
  {{- end }}
{{- end }}
