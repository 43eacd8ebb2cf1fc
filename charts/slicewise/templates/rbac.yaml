{{- include "slicewise.settle" . }}
{{- $scheduler := list . "scheduler" }}
{{- $plugin := list . "device-plugin" }}
{{- $webhook := include "slicewise.name" (list . "webhook") }}
{{- $queues := include "slicewise.queuesName" . }}
{{- define "slicewise.binding" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include (eq .kind "Role" | ternary "slicewise.metadata" "slicewise.clusterMetadata") (list (first .account) .name) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .role | default (include "slicewise.name" .account) }}
subjects:
  - kind: ServiceAccount
    name: {{ include "slicewise.name" .account }}
    namespace: {{ (first .account).Release.Namespace | quote }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicewise.metadata" $scheduler | nindent 2 }}
---
# What the extender needs. The stock kube-scheduler beside it gets Kubernetes' own two roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicewise.clusterMetadata" $scheduler | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  {{- if .Values.scheduler.gangs.enabled }}
  {{- include "slicewise.gangSourceRules" . | nindent 2 }}
  {{- end }}
  {{- if .Values.scheduler.advertiseShares }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [resourcequotas/status]
    verbs: [patch]
  {{- if .Values.dra.enabled }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates, resourceslices, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, deviceclasses]
    verbs: [get, list, watch, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [patch, update]
  {{- end }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $webhook }}]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slicewise.metadata" $scheduler | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $webhook }}]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.schedulerName | quote }}]
    verbs: [get, list, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  {{- if .Values.dra.enabled }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ print .Values.schedulerName "-webhook" | quote }}]
    verbs: [get, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slicewise-moves]
    verbs: [get, patch]
  {{- $records := ne (toString (.Values.scheduler.usage.interval | default "0s")) "0s" }}
  {{- if $records }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "slicewise.usageNames" . }}
    verbs: [get, patch]
  {{- end }}
  {{- if or $records .Values.scheduler.defrag.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create] # Kubernetes cannot limit it by name
  {{- end }}
  {{- if $queues }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote $queues }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ print $queues "-state" | quote }}]
    verbs: [list, watch, patch]
  {{- end }}
{{- include "slicewise.binding" (dict "kind" "Role" "name" "scheduler" "account" $scheduler) }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" "scheduler" "account" $scheduler) }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" "kube-scheduler" "account" $scheduler "role" "system:kube-scheduler") }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" "volume-scheduler" "account" $scheduler "role" "system:volume-scheduler") }}
{{- if or .Values.devicePlugin.enabled .Values.cambricon.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicewise.metadata" $plugin | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicewise.clusterMetadata" $plugin | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.dra.enabled }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  {{- end }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" "device-plugin" "account" $plugin) }}
{{- end }}
