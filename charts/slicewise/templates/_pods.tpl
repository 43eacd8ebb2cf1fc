{{/* The labels and annotations of a pod. Takes `id` (as for slicewise.name), its section of the values, and our annotations. */}}
{{- define "slicewise.podMetadata" -}}
{{- $ours := set (include "slicewise.selector" .id | fromYaml) "hami.io/webhook" "ignore" -}}
labels: {{ include "slicewise.strings" (list .section.podLabels $ours) }}
annotations: {{ include "slicewise.strings" (list .annotations .section.podAnnotations) }}
{{- end }}

{{/* Takes a list: our mapping, and the user's. Gives ours as JSON, with each of their keys in place. Null removes one. */}}
{{- define "slicewise.overridden" -}}
{{- $merged := deepCopy (first .) }}
{{- range $key, $value := last . }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $merged $key }}
  {{- else }}
    {{- $_ := set $merged $key $value }}
  {{- end }}
{{- end }}
{{- toJson $merged }}
{{- end }}

{{/* The same for a container's security context. It keeps the capabilities that we need. */}}
{{- define "slicewise.securityContext" -}}
{{- $ours := deepCopy (first .) }}
{{- $given := deepCopy (last .) }}
{{- if $given.privileged }}{{/* The API server refuses the two together. */}}
  {{- $_ := unset $ours "allowPrivilegeEscalation" }}
{{- end }}
{{- if and $given.capabilities $ours.capabilities }}
  {{- $added := concat ($ours.capabilities.add | default list) ($given.capabilities.add | default list) | uniq }}
  {{- $_ := set $given "capabilities" (merge (dict "add" $added) $given.capabilities $ours.capabilities) }}
{{- end }}
{{- include "slicewise.overridden" (list $ours $given) }}
{{- end }}

{{- define "slicewise.noPrivileges" -}}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
{{- end }}

{{/*
Takes a list: the given resources, and the CPU and memory to request if there are none. They are not defaults in
values.yaml, since Helm would merge those with a lower limit. There are no default limits: memory grows with the cluster.
*/}}
{{- define "slicewise.resources" -}}
{{ first . | default (dict "requests" (dict "cpu" (index . 1) "memory" (index . 2))) | toJson }}
{{- end }}

{{/* A list of variables as items of `env`. `--set` makes a number of 1, which the API server refuses. */}}
{{- define "slicewise.variables" -}}
{{- range . }}
- {{ hasKey . "value" | ternary (include "slicewise.strings" (list .)) (toJson .) }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context, and a node port. Gives the line for it, unless HAMi's Service still has that port. */}}
{{- define "slicewise.nodePort" -}}
{{- if not (hasKey (include "slicewise.hamiNodePorts" (first .) | fromJson) (toString (last .))) -}}
nodePort: {{ last . }}
{{- end }}
{{- end }}
