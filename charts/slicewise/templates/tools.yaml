{{- include "slicewise.settle" . }}
{{- if not .Values.cleanup }}
{{- $viewer := list . "viewer" }}
{{- $settings := list . "settings" }}
# What `slicewise top`, `explain`, `queue`, `usage`, `idle`, `defrag` and `dashboard` read. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicewise.clusterMetadata" $viewer | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods, resourcequotas, events]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  {{- if .Values.dra.enabled }}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices, devicetaintrules]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: {{ include "slicewise.usageNames" . }}
    verbs: [get]
  {{- include "slicewise.gangSourceRules" . | nindent 2 }}
  {{- with include "slicewise.queuesName" . }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote . }}, {{ print . "-state" | quote }}]
    verbs: [get]
  {{- end }}
{{- /* Another release, or a scheduler that ran without the chart, may have written one. */}}
{{- if and .Values.publishSettings (not (include "slicewise.isTaken" (list . "v1" "ConfigMap" "kube-public/slicewise"))) }}
---
# From this the tools learn the scheduler's settings, whatever else their user may read.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: kube-public
  name: slicewise
  {{- include "slicewise.labelsAndAnnotations" $settings | nindent 2 }}
data:
  version: "1"
  namespace: {{ quote .Release.Namespace }}
  flags: {{ include "slicewise.extenderArgs" . | fromYamlArray | toJson | quote }}
  device-config.yaml: |
    {{- include "slicewise.deviceConfig" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-public
  {{- include "slicewise.clusterMetadata" $settings | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slicewise]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-public
  {{- include "slicewise.clusterMetadata" $settings | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "slicewise.name" $settings }}
subjects:
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated" }
{{- end }}
{{- end }}
