{{- include "slicewise.settle" . }}
{{- if .Values.platform.openshift }}
{{- $id := list . "scc" }}
{{- $constraints := .Values.openshift.securityContextConstraints }}
{{- if and $constraints.create (eq $constraints.name "privileged") }}
{{- fail "OpenShift has its own constraints called privileged; set openshift.securityContextConstraints.create to false" }}
{{- end }}
# OpenShift checks each change to a pod against the constraints that the writer may use, and we annotate anyone's pods.
# Neither account may create pods. Our own name their constraints, in the annotation openshift.io/required-scc.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "slicewise.clusterMetadata" $id | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    verbs: [use]
{{- range $account := list "scheduler" "device-plugin" }}
{{- include "slicewise.binding" (dict "kind" "ClusterRole" "name" (print $account "-scc") "account" (list $ $account) "role" (include "slicewise.name" $id)) }}
{{- end }}
{{- if and $constraints.create $constraints.name (not (include "slicewise.isTaken" (list . "security.openshift.io/v1" "SecurityContextConstraints" $constraints.name))) }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ quote $constraints.name }}
  {{- include "slicewise.labelsAndAnnotations" $id | nindent 2 }}
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: {{ .Values.devicePlugin.hostNetwork }}
allowHostPID: true
allowHostPorts: {{ .Values.devicePlugin.hostNetwork }}
allowPrivilegeEscalation: true
allowPrivilegedContainer: true # for MIG and MLUs
allowedCapabilities: [DAC_OVERRIDE, FOWNER, SYS_ADMIN]
readOnlyRootFilesystem: false
fsGroup: { type: RunAsAny }
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seccompProfiles: ["*"]
volumes: [configMap, hostPath, projected]
{{- end }}
{{- end }}
