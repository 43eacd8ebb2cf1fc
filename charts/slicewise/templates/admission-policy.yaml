{{- include "slicewise.settle" . }}
{{- if not .Values.cleanup }}
{{- if .Values.scheduler.admissionPolicy.enabled }}
{{- $id := list . "assignments" }}
{{- $writers := .Values.scheduler.admissionPolicy.extraWriters }}
{{- range list "scheduler" "device-plugin" }}
{{- $writers = append $writers (printf "system:serviceaccount:%s:%s" $.Release.Namespace (include "slicewise.name" (list $ .))) }}
{{- end }}
{{- $shares := list .Values.resourceMem .Values.resourceMemPercentage .Values.resourceCores "resource.katalyst.kubewharf.io/gpu_memory" }}
{{- /* A vendor's own plugin answers in these, under an account that we do not know. No booking depends on them. */}}
{{- $answers := (include "slicewise.vendors" . | fromJson).pluginAnswers }}
# Unlike the webhook, this has no opt-out.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "slicewise.clusterMetadata" $id | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status] }
  matchConditions:
    - name: not-a-trusted-writer
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson $writers) | quote }}
  variables:
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: after
      expression: "object.metadata.?annotations.orValue({})"
    - name: changed
      expression: >-
        {{ include "slicewise.systemAnnotations" . }}.filter(key, variables.before[?key] != variables.after[?key] &&
        !(key in {{ toJson $answers }} && variables.before.exists(k, k in {{ toJson $answers }} && variables.before[k] == "false")
        && variables.after[?key].orValue("false") != "false"))
    - name: shares
      expression: >-
        {{ include "slicewise.containers" . }}.filter(c,
        {{ include "slicewise.asksFor" (printf "resource in %s" (toJson $shares)) }})
  validations:
    {{- $ofVendors := include "slicewise.namesOfVendors" . | fromJson }}
    {{- if $ofVendors.assignments }}
    # A vendor's plugin works through its pods' annotations. It may write pods in all namespaces, which no tenant may.
    - expression: >-
        size(variables.changed) == 0 || (variables.changed.all(key, key in {{ toJson $ofVendors.pluginEdits }}) &&
        {{ toJson $ofVendors.assignments }}.exists(key, key in variables.before) &&
        (authorizer.group("").resource("pods").check("patch").allowed() ||
        authorizer.group("").resource("pods").check("update").allowed()))
    {{- else }}
    - expression: size(variables.changed) == 0
    {{- end }}
      messageExpression: >-
        'only the GPU scheduler may write annotation ' + variables.changed[0] + '; leave it as it was'
      reason: Forbidden
    - expression: >-
        oldObject != null || size(variables.shares) == 0 || {{ include "slicewise.isMirror" . }} || !(
        {{- if .Values.scheduler.forceOverwriteDefaultScheduler }}
        object.spec.schedulerName == 'default-scheduler' ||
        {{- end }}
        object.spec.schedulerName == {{ toJson .Values.schedulerName }} && (has(object.spec.nodeName) ||
        variables.shares.exists(c, !({{ toJson .Values.resourceName }} in c.resources.limits))))
      messageExpression: >-
        'container ' + variables.shares[0].name + ' asks for GPU memory or cores, but the pod missed the GPU webhook
        (an opt-out, or a container injected later); give it {{ .Values.resourceName }},
        schedulerName: {{ .Values.schedulerName }} and no nodeName'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "slicewise.clusterMetadata" $id | nindent 2 }}
spec:
  policyName: {{ include "slicewise.name" $id }}
  validationActions: [Deny]
{{- end }}
{{- end }}
