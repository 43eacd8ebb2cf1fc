{{/* A CEL list of the pod annotations that only we may write. */}}
{{- define "slicewise.systemAnnotations" -}}
{{ list "CAMBRICON_DSMLU_ASSIGHED" "CAMBRICON_DSMLU_ASSIGNED" "CAMBRICON_DSMLU_PROFILE" "CAMBRICON_DSMLU_PROFILE_INSTANCE" "CAMBRICON_MEM_ASSIGHED" "CAMBRICON_MEM_ASSUME_TIME" "CAMBRICON_SPLIT_VISIBLE_DEVICES" "hami.io/bind-phase" "hami.io/bind-time" "hami.io/cambricon-mlu-devices-allocated" "hami.io/cambricon-mlu-devices-to-allocate" "hami.io/vgpu-devices-allocated" "hami.io/vgpu-devices-to-allocate" "hami.io/vgpu-mig-allocations" "hami.io/vgpu-node" "hami.io/vgpu-time" "slicewise.io/mlu-instances" "slicewise.io/nomination" "slicewise.io/quota-scope" "slicewise.io/rdma-devices-allocated" "slicewise.io/rdma-devices-to-allocate" "slicewise.io/resize-status" "slicewise.io/retry" | toJson }}
{{- end }}

{{/* CEL: all containers of the pod. */}}
{{- define "slicewise.containers" -}}
(object.spec.?initContainers.orValue([]) + object.spec.containers)
{{- end }}

{{/* CEL: container c has a limit above 0 on a `resource` that passes the given test. Every 0 is written alike by now. */}}
{{- define "slicewise.asksFor" -}}
c.?resources.?limits.orValue({}).exists(resource, ({{ . }}) && c.resources.limits[resource] != "0")
{{- end }}

{{/* CEL: the pod only shows one that a kubelet runs from a file. */}}
{{- define "slicewise.isMirror" -}}
("kubernetes.io/config.mirror" in object.metadata.?annotations.orValue({}) && has(object.spec.nodeName))
{{- end }}

{{/* CEL: the webhook may not be skipped. The pod carries an assignment, or it is ours to place and asks for devices. */}}
{{- define "slicewise.concernsUs" -}}
{{- $names := concat (list .Values.resourceName .Values.resourceVgpu "slicewise.io/rdma" "slicewise.io/rdma-proportional") (include "slicewise.unadvertised" . | fromJsonArray) | compact }}
{{- $tests := list (printf "resource in %s" (toJson $names)) }}
{{- range list "mig.das.com/" (and .Values.serveMigNames "nvidia.com/mig-") "cambricon.com/mlu" | compact }}
  {{- $tests = append $tests (printf "resource.startsWith(%q)" .) }}
{{- end }}
{{- $schedulers := list .Values.schedulerName (and .Values.scheduler.forceOverwriteDefaultScheduler "default-scheduler") | compact }}
{{- $carries := printf "object.metadata.?annotations.orValue({}).exists(key, key in %s)" (include "slicewise.systemAnnotations" .) }}
{{- $isOurs := printf "object.spec.schedulerName in %s && !%s" (toJson $schedulers) (include "slicewise.isMirror" .) }}
{{- $asks := printf "%s.exists(c, %s)" (include "slicewise.containers" .) (include "slicewise.asksFor" (join " || " $tests)) }}
{{- printf "%s || (%s && %s)" $carries $isOurs $asks }}
{{- end }}
