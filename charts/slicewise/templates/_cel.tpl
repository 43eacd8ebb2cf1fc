{{/* A CEL list of the pod annotations that only we may write. */}}
{{- define "slicewise.systemAnnotations" -}}
{{ concat (include "slicewise.vendors" . | fromJson).systemAnnotations (include "slicewise.namesOfVendors" . | fromJson).annotations | toJson }}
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

{{/* CEL: the webhook may not be skipped. The pod carries an assignment, or it is ours to place and asks for devices,
is in a gang, or names a scheduler that we take over. */}}
{{- define "slicewise.concernsUs" -}}
{{- $vendors := include "slicewise.vendors" . | fromJson }}
{{- $names := concat (list .Values.resourceName .Values.resourceVgpu) $vendors.advertised (include "slicewise.unadvertised" . | fromJsonArray) | compact }}
{{- $tests := list (printf "resource in %s" (toJson $names)) }}
{{- range .Values.serveMigNames | ternary $vendors.prefixes (without $vendors.prefixes "nvidia.com/mig-") }}
  {{- $tests = append $tests (printf "resource.startsWith(%q)" .) }}
{{- end }}
{{- $schedulers := list .Values.schedulerName (and .Values.scheduler.forceOverwriteDefaultScheduler "default-scheduler") | compact }}
{{- $carries := printf "object.metadata.?annotations.orValue({}).exists(key, key in %s)" (include "slicewise.systemAnnotations" .) }}
{{- $isOurs := printf "object.spec.schedulerName in %s && !%s" (toJson $schedulers) (include "slicewise.isMirror" .) }}
{{- $asks := printf "%s.exists(c, %s)" (include "slicewise.containers" .) (include "slicewise.asksFor" (join " || " $tests)) }}
{{- if .Values.scheduler.gangs.enabled }}
  {{- $keys := printf "%s.exists(key, key in object.metadata.?labels.orValue({}) || key in object.metadata.?annotations.orValue({}))" (toJson $vendors.gangKeys) }}
  {{- $asks = printf "(%s || %s || has(object.spec.schedulingGroup))" $asks $keys }}
{{- end }}
{{- with .Values.scheduler.takeOverSchedulers }}
  {{- $carries = printf "%s || object.spec.schedulerName in %s" $carries (toStrings . | toJson | lower) }}
{{- end }}
{{- printf "%s || (%s && %s)" $carries $isOurs $asks }}
{{- end }}
