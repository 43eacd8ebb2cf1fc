{{/* The type that each of our DeviceClasses selects, as JSON. A peer's name is ours only while no other release has it. */}}
{{- define "slicewise.deviceClasses" -}}
{{- $classes := dict "gpu.slicewise.io" "gpu" "mig.slicewise.io" "mig" }}
{{- range $name, $type := dict "gpu.nvidia.com" "gpu" "mig.nvidia.com" "mig" "hami-core-gpu.project-hami.io" "gpu" }}
{{- if and $.Values.dra.peerClasses (not (include "slicewise.isTaken" (list $ "resource.k8s.io/v1" "DeviceClass" $name))) }}
{{- $_ := set $classes $name $type }}
{{- end }}
{{- end }}
{{- toJson $classes }}
{{- end }}

{{/* The webhook's entries for claims. No namespace is exempt: a claim that missed them would lose its size, or get no card. */}}
{{- define "slicewise.claimWebhooks" -}}
{{- $names := include "slicewise.deviceClasses" . | fromJson | keys | sortAlpha | toJson }}
{{- $requests := "(request.kind.kind == 'ResourceClaim' ? object.?spec.?devices.?requests : object.?spec.?spec.?devices.?requests).orValue([])" }}
{{- $isOurs := printf "%s.exists(r, r.?exactly.?deviceClassName.orValue('') in %s || r.?firstAvailable.orValue([]).exists(a, a.?deviceClassName.orValue('') in %s))" $requests $names $names }}
{{- /* An operator's own class may select our driver too. Other drivers' claims must not depend on us, though. */}}
{{- $entries := list (list "claims" "Fail" 10 "CREATE" $isOurs) (list "other-claims" "Ignore" 3 "CREATE" (printf "!%s" $isOurs)) }}
{{- /* For a second `kubectl apply`. A spec that is left changed is refused by the API server itself. */}}
{{- range append $entries (list "reapplied-claims" "Ignore" 3 "UPDATE" "object.spec != oldObject.spec") }}
- name: {{ first . }}.slicewise.io
  failurePolicy: {{ index . 1 }}
  timeoutSeconds: {{ index . 2 }}
  admissionReviewVersions: [v1]
  sideEffects: None
  reinvocationPolicy: IfNeeded
  {{- include "slicewise.webhookClient" (list $ "/claims") | nindent 2 }}
  rules:
    - { apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [{{ index . 3 }}], resources: [resourceclaims, resourceclaimtemplates], scope: Namespaced }
  matchConditions:
    - name: by-its-spec
      expression: {{ last . | quote }}
{{- end }}
- name: allocations.slicewise.io
  failurePolicy: Fail
  timeoutSeconds: 10
  admissionReviewVersions: [v1]
  sideEffects: NoneOnDryRun
  {{- include "slicewise.webhookClient" (list . "/allocations") | nindent 2 }}
  rules:
    - { apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status], scope: Namespaced }
  matchConditions:
    - name: is-a-new-allocation-of-ours
      expression: >-
        !oldObject.?status.?allocation.hasValue() &&
        object.?status.?allocation.?devices.?results.orValue([]).exists(r, r.driver == 'gpu.slicewise.io')
{{- end }}
