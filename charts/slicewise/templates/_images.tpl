{{/* Takes a list: the root context, and an image's values. Gives its whole name. */}}
{{- define "slicewise.imageName" -}}
{{- $image := last . }}
{{- $host := `^(localhost|[^/]*[.:][^/]*)/` }}
{{- $name := $image.repository }}
{{- /* A repository that names a host is complete, unless a registry was chosen for it. */}}
{{- if and $image.registry (not (and (eq $image.registry "registry.k8s.io") (regexMatch $host $name))) }}
  {{- $name = printf "%s/%s" (trimSuffix "/" $image.registry) $name }}
{{- end }}
{{- with (first .).Values.global.imageRegistry | trimSuffix "/" }}
  {{- if not (hasPrefix (print . "/") $image.repository) }}
    {{- $name = printf "%s/%s" . (regexReplaceAll $host $image.repository "") }}
  {{- else }}
    {{- $name = $image.repository }}
  {{- end }}
{{- end }}
{{- /* The repository may bring its own tag or digest, and so may the tag. */}}
{{- $digest := $image.digest | default (regexFind `@.*` $image.tag) | default (regexFind `@.*` $name) | trimPrefix "@" }}
{{- $name = splitList "@" $name | first }}
{{- $tag := splitList "@" $image.tag | first | trim | default (regexFind `:[^/]*$` $name | trimPrefix ":") }}
{{- if not (or $tag $digest) }}{{ $tag = $image.defaultTag }}{{ end }}
{{- regexReplaceAll `:[^/]*$` $name "" }}{{ with $tag }}:{{ . }}{{ end }}{{ with $digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "slicewise.ourImage" -}}
{{- if contains "projecthami/" .Values.image.repository }}
{{- fail "image.repository names HAMi's image; build ours from the Dockerfile, and name that" }}
{{- end }}
{{- include "slicewise.imageName" (list . (merge (dict "defaultTag" .Chart.AppVersion) .Values.image)) }}
{{- end }}

{{- define "slicewise.image" -}}
image: {{ include "slicewise.ourImage" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The cluster's version as a tag. Managed clusters add a suffix, such as -eks-1234, and Argo CD may give only v1.34. */}}
{{- define "slicewise.clusterVersion" -}}
{{- $numbers := regexFind `^v?[0-9]+\.[0-9]+(\.[0-9]+)?` .Capabilities.KubeVersion.Version | trimPrefix "v" }}
{{- if not $numbers }}
{{- fail (printf "the cluster's version %q is not like v1.34.3; give Helm --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end -}}
v{{ $numbers }}{{ if eq (len (splitList "." $numbers)) 2 }}.0{{ end }}
{{- end }}

{{- define "slicewise.kubeSchedulerImage" -}}
{{- $default := dict "defaultTag" (include "slicewise.clusterVersion" .) }}
{{- include "slicewise.imageName" (list . (merge $default .Values.scheduler.kubeScheduler.image)) }}
{{- end }}

{{/* Takes a list: the root context, and a pod's own secrets. HAMi's values give them as strings, or as references. */}}
{{- define "slicewise.pullSecrets" -}}
{{- $values := (first .).Values }}
{{- $references := list }}
{{- range concat $values.global.imagePullSecrets $values.imagePullSecrets (last .) | compact }}
{{- $references = append $references (kindIs "map" . | ternary . (dict "name" (include "slicewise.text" .))) }}
{{- end }}
{{- uniq $references | toJson }}
{{- end }}
