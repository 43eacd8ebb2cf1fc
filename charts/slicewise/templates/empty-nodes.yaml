{{- include "slicewise.settle" . }}
{{- $scheduler := .Values.scheduler }}
{{- $emptying := $scheduler.defrag.emptyNodes }}
{{- if and $emptying.schedule (not .Values.cleanup) }}
{{- $id := list . "empty-nodes" }}
{{- $security := set (include "slicewise.noPrivileges" . | fromYaml) "readOnlyRootFilesystem" true }}
{{- $podSecurity := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- if or (not .Values.platform.openshift) (eq .Release.Namespace "kube-system") }}
{{- $podSecurity = merge $podSecurity (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end }}
{{- if not .Values.publishSettings }}
{{- fail "scheduler.defrag.emptyNodes.schedule needs publishSettings, from which its pod learns the scheduler's settings" }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "slicewise.metadata" $id | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slicewise-moves]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
{{- include "slicewise.binding" (dict "kind" "Role" "name" "empty-nodes" "account" $id) }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" "empty-nodes" "account" $id "role" (include "slicewise.name" (list . "viewer"))) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  namespace: {{ quote .Release.Namespace }}
  name: {{ .Release.Name | trunc 40 | trimSuffix "-" }}-empty-nodes # a CronJob's name has 52 characters at most
  {{- include "slicewise.labelsAndAnnotations" $id | nindent 2 }}
spec:
  schedule: {{ quote $emptying.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0 # a plan that has met a surprise is not made again before its time
      template:
        metadata:
          {{- include "slicewise.podMetadata" (dict "id" $id "section" $scheduler "annotations" dict) | nindent 10 }}
        spec:
          restartPolicy: Never
          serviceAccountName: {{ include "slicewise.name" $id }}
          imagePullSecrets: {{ include "slicewise.pullSecrets" (list . list) }}
          nodeSelector: {{ include "slicewise.strings" (list $scheduler.nodeSelector) }}
          tolerations: {{ toJson $scheduler.tolerations }}
          securityContext: {{ include "slicewise.overridden" (list $podSecurity $scheduler.podSecurityContext) }}
          containers:
            - name: defrag
              {{- include "slicewise.image" . | nindent 14 }}
              args: [defrag, --empty-nodes, --apply, "--max-moves={{ $emptying.maxMoves }}"]
              resources: {{ include "slicewise.resources" (list dict "100m" "256Mi") }}
              securityContext: {{ toJson $security }}
{{- end }}
