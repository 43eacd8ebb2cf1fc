{{/* Takes a list: the root context, and the component. */}}
{{- define "slicewise.name" -}}
{{ printf "%s-%s" ((first .).Release.Name | trunc 45 | trimSuffix "-") (index . 1) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "slicewise.selector" -}}
app.kubernetes.io/name: slicewise
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{/* Takes a list of mappings. Gives one as JSON, whose values are strings. A later value wins, and null removes. */}}
{{- define "slicewise.strings" -}}
{{- $merged := dict }}
{{- range $mapping := . }}
  {{- range $key, $value := $mapping }}
    {{- if kindIs "invalid" $value }}
      {{- $_ := unset $merged $key }}
    {{- else }}
      {{- $_ := set $merged $key (include "slicewise.text" $value) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $merged }}
{{- end }}

{{/* Takes a list: the root context, the component, and perhaps a mapping with more `labels` and `annotations`. */}}
{{- define "slicewise.labelsAndAnnotations" -}}
{{- $root := first . }}
{{- $more := slice . 2 | first | default dict }}
{{- $ours := set (include "slicewise.selector" . | fromYaml) "app.kubernetes.io/managed-by" $root.Release.Service -}}
labels: {{ include "slicewise.strings" (list $root.Values.global.labels $more.labels $ours) }}
{{- with include "slicewise.strings" (list $root.Values.global.annotations $more.annotations) | fromJson }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "slicewise.clusterMetadata" -}}
name: {{ include "slicewise.name" . }}
{{ include "slicewise.labelsAndAnnotations" . }}
{{- end }}

{{- define "slicewise.metadata" -}}
namespace: {{ (first .).Release.Namespace | quote }}
{{ include "slicewise.clusterMetadata" . }}
{{- end }}

{{/* A mapping as KEY=VALUE,KEY=VALUE. */}}
{{- define "slicewise.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := include "slicewise.strings" (list .) | fromJson }}
{{- $pairs = append $pairs (printf "%s=%s" $key $value) }}
{{- end }}
{{- join "," $pairs }}
{{- end }}

{{/* The vendors' resources and annotations, as JSON. `python -m charts.write_vendors` writes the file. */}}
{{- define "slicewise.vendors" -}}
{{ .Files.Get "files/vendors.json" }}
{{- end }}

{{/* A YAML list of the resource groups in which the extender counts every resource. */}}
{{- define "slicewise.countedGroups" -}}
{{- /* NVIDIA's group is that of resourceName, unless MIG's names need the usual one too. */}}
{{- $others := without (include "slicewise.vendors" . | fromJson).groups "nvidia.com" }}
{{- $groups := prepend $others (splitList "/" .Values.resourceName | first) }}
{{- if and .Values.serveMigNames (not (hasPrefix "nvidia.com/" .Values.resourceName)) }}
  {{- $groups = append $groups "nvidia.com" }}
{{- end }}
{{- printf "[\"%s\"]" (join "\", \"" $groups) }}
{{- end }}

{{/* A JSON list of the resources that no node advertises, and of all that the optional vendors have. */}}
{{- define "slicewise.unadvertised" -}}
{{- $shares := list .Values.resourceMem .Values.resourceMemPercentage .Values.resourceCores .Values.resourcePriority }}
{{- $mlus := list .Values.mluResourceName "cambricon.com/vmlu" }}
{{- /* The rest of Cambricon's own group is matched by its prefix. */}}
{{- $section := get (include "slicewise.deviceConfig" . | fromYaml) "cambricon" | default dict }}
{{- range $key := list "resourceCountName" "resourceMemoryName" "resourceCoreName" }}
  {{- $name := get $section $key }}
  {{- if and $name (not (hasPrefix "cambricon.com/mlu" $name)) }}{{ $mlus = append $mlus $name }}{{ end }}
{{- end }}
{{- $fixed := (include "slicewise.vendors" . | fromJson).unadvertised }}
{{- $ofVendors := (include "slicewise.namesOfVendors" . | fromJson).resources }}
{{- concat $shares $mlus $fixed $ofVendors (keys .Values.resourceAliases | sortAlpha) | uniq | toJson }}
{{- end }}

{{/* A mapping as JSON, with its keys in lower case: the config files take them in any. Anything else is {}. */}}
{{- define "slicewise.lowerKeys" -}}
{{- $lowered := dict }}
{{- range $key, $value := kindIs "map" . | ternary . dict }}
  {{- $_ := set $lowered (lower $key) $value }}
{{- end }}
{{- toJson $lowered }}
{{- end }}

{{/* Takes the text of a node config. Gives its entries as a JSON list. */}}
{{- define "slicewise.nodeEntries" -}}
{{- $given := (include "slicewise.lowerKeys" (fromYaml .) | fromJson).nodeconfig }}
{{- $entries := list }}
{{- range kindIs "slice" $given | ternary $given list }}
  {{- $entries = append $entries (include "slicewise.lowerKeys" . | fromJson) }}
{{- end }}
{{- toJson $entries }}
{{- end }}

{{/* The right to read what tells a gang's size. */}}
{{- define "slicewise.gangSourceRules" -}}
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh, scheduling.run.ai]
  resources: [podgroups]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get]
- apiGroups: [leaderworkerset.x-k8s.io]
  resources: [leaderworkersets]
  verbs: [get]
{{- end }}
