{{/*
Every template starts with this. It replaces .Values with settled ones: each key of files/keys.yaml is there, under our
name, and has its type. .Unused then lists the given values that have no effect. Only the first call does anything.
*/}}
{{- define "slicewise.settle" -}}
{{- if not (hasKey . "Unused") }}
  {{- $_ := set . "Unused" list }}
  {{- $keys := .Files.Get "files/keys.yaml" | fromYaml }}
  {{- $values := deepCopy .Values }}
  {{- $kubeScheduler := get (get $values "scheduler" | default dict) "kubeScheduler" | default dict }}
  {{- if kindIs "string" $kubeScheduler.image }}{{/* as in HAMi up to v2.6 */}}
    {{- $_ = set $kubeScheduler "image" (dict "repository" $kubeScheduler.image) }}
  {{- end }}
  {{- include "slicewise.takeVendorValues" (list . $values) }}
  {{- $walk := dict "root" . "keys" $keys "respelled" dict "values" $values "fallbacks" $keys.fallbacks "path" "" }}
  {{- include "slicewise.sortKeys" $walk }}
  {{- include "slicewise.settleSection" $walk }}
  {{- $_ = set . "Values" $values }}
  {{- include "slicewise.dropUnusable" . }}
{{- end }}
{{- end }}

{{/* Takes a list: the root context, and the name of a value that has no effect. */}}
{{- define "slicewise.unused" -}}
{{- $_ := set (first .) "Unused" (append (first .).Unused (last .)) }}
{{- end }}

{{/* Finds the keys of one section that are not ours. Each is another spelling of one of ours, or unused. */}}
{{- define "slicewise.sortKeys" -}}
{{- range $key, $value := .values }}
  {{- $path := print $.path $key }}
  {{- $fallback := get $.fallbacks $key }}
  {{- $isSection := and (kindIs "map" $fallback) (not (empty $fallback)) }}
  {{- range $spelling := keys $.keys.spellings }}
    {{- $isSection = or $isSection (hasPrefix (print $path ".") $spelling) }}
  {{- end }}
  {{- if hasKey $.keys.spellings $path }}
    {{- $_ := set $.respelled (get $.keys.spellings $path) (dict "name" $path "value" $value) }}
  {{- else if and $isSection (kindIs "map" $value) }}
    {{- include "slicewise.sortKeys" (dict "root" $.root "keys" $.keys "respelled" $.respelled "values" $value "fallbacks" ($fallback | default dict) "path" (print $path ".")) }}
  {{- else if not (hasKey $.fallbacks $key) }}
    {{- include "slicewise.unused" (list $.root $path) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Gives each key of one section its value, in place. */}}
{{- define "slicewise.settleSection" -}}
{{- range $key, $fallback := .fallbacks }}
  {{- $path := print $.path $key }}
  {{- $about := dict "root" $.root "keys" $.keys "path" $path "fallback" $fallback }}
  {{- $ours := dict "name" $path "value" (index $.values $key) }}
  {{- include "slicewise.convert" (list $about $ours) }}
  {{- if and (kindIs "map" $fallback) $fallback }}
    {{- include "slicewise.settleSection" (dict "root" $.root "keys" $.keys "respelled" $.respelled "values" $ours.value "fallbacks" $fallback "path" (print $path ".")) }}
  {{- else if hasKey $.respelled $path }}
    {{- $theirs := get $.respelled $path }}
    {{- include "slicewise.convert" (list $about $theirs) }}
    {{- if eq (toJson $ours.value) (toJson $fallback) }}
      {{- $ours = $theirs }}
    {{- else if ne (toJson $ours.value) (toJson $theirs.value) }}
      {{- include "slicewise.unused" (list $.root $theirs.name) }}
    {{- end }}
  {{- end }}
  {{- $_ := set $.values $key $ours.value }}
{{- end }}
{{- end }}

{{/* Takes a list: what is known of a key, and a dict with a name and a value. Gives that value the key's type. */}}
{{- define "slicewise.convert" -}}
{{- $about := first . }}
{{- $given := last . }}
{{- $value := $given.value }}
{{- $isBlank := or (kindIs "invalid" $value) (eq (toJson $value) `""`) }}
{{- $refusal := printf "the value %s is %s, but it takes" $given.name (toJson $value) }}
{{- if kindIs "map" $about.fallback }}
  {{- $value = $value | default dict }}
  {{- if not (kindIs "map" $value) }}{{ fail (print $refusal " a mapping") }}{{ end }}
{{- else if kindIs "slice" $about.fallback }}
  {{- $value = $value | default list }}
  {{- if kindIs "string" $value }}{{ $value = list $value }}{{ end }}
  {{- if not (kindIs "slice" $value) }}{{ fail (print $refusal " a list") }}{{ end }}
{{- else if kindIs "bool" $about.fallback }}
  {{- $word := $isBlank | ternary $about.fallback $value | toString | trim | lower }}
  {{- if not (has $word (list "true" "false" "1" "0")) }}{{ fail (print $refusal " true or false") }}{{ end }}
  {{- $value = has $word (list "true" "1") }}
{{- else if kindIs "string" $about.fallback }}
  {{- if kindIs "invalid" $value }}
    {{- $value = $about.fallback }}
  {{- else if and $value (kindIs "float64" $value) }}
    {{- /* Helm has read 1.10 as 1.1. A build's number comes back like this from an earlier `--set`, and is intact. */}}
    {{- if not (and $about.root.Release.IsUpgrade (regexMatch "^[0-9]{3,15}$" (toJson $value))) }}
      {{- fail (print $refusal " a string; put it in quotes, or use --set-string") }}
    {{- end }}
  {{- end }}
  {{- $value = include "slicewise.text" ($value | default "") }}
{{- else }}
  {{- $isPort := hasSuffix "port" (lower $about.path) }}
  {{- $range := $isPort | ternary (dict "least" 1 "most" 65535) (get $about.keys.ranges $about.path) }}
  {{- $digits := $isBlank | ternary $about.fallback $value | include "slicewise.text" | trim }}
  {{- if and $isPort (eq $digits "0") }}{{ $digits = toJson $about.fallback }}{{ end }}
  {{- $value = float64 $digits }}
  {{- $isNumber := regexMatch (empty $range.fractions | ternary `^[0-9]+(\.0*)?$` `^[0-9]*\.?[0-9]+$`) $digits }}
  {{- if or (not $isNumber) (lt $value (float64 $range.least)) (gt $value (float64 $range.most)) }}
    {{- fail (printf "%s a %s from %s to %s" $refusal (empty $range.fractions | ternary "whole number" "number") (toJson $range.least) (toJson $range.most)) }}
  {{- end }}
  {{- if not $range.fractions }}{{ $value = int $value }}{{ end }}
{{- end }}
{{- $_ := set $given "value" $value }}
{{- end }}

{{/* A string as it is, and a number or a boolean as it would be written. */}}
{{- define "slicewise.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}

{{/* Values that HAMi's chart takes under one of our names, but that we cannot follow. */}}
{{- define "slicewise.dropUnusable" -}}
{{- $root := . }}
{{- with .Values.devicePlugin }}
  {{- if eq .nvidiaDriverRoot "auto" }}
    {{- $_ := set . "nvidiaDriverRoot" "" }}
    {{- include "slicewise.unused" (list $root "devicePlugin.nvidiaDriverRoot=auto") }}
  {{- end }}
  {{- if eq (toJson .nvidiaNodeSelector) `{"gpu":"on"}` }}
    {{- $_ := set . "nvidiaNodeSelector" (.nvidianodeSelector | default .nvidiaNodeSelector) }}
  {{- else if .nvidianodeSelector }}
    {{- include "slicewise.unused" (list $root "devicePlugin.nvidianodeSelector") }}
  {{- end }}
{{- end }}
{{- with .Values.scheduler.service }}
  {{- if lt .httpTargetPort 1024 }}{{/* The scheduler is not root. */}}
    {{- include "slicewise.unused" (list $root (print "scheduler.service.httpTargetPort=" .httpTargetPort)) }}
    {{- $_ := set . "httpTargetPort" 10250 }}
  {{- end }}
{{- end }}
{{- /* kube-scheduler's configuration and Lease are ours to set. HAMi's lists of flags name its own. */}}
{{- $kubeScheduler := .Values.scheduler.kubeScheduler }}
{{- range $name := list "extraArgs" "extraNewArgs" }}
  {{- $kept := list }}
  {{- $isDropped := false }}
  {{- range $word := get $kubeScheduler $name | toStrings }}
    {{- if hasPrefix "-" $word }}{{/* Any other word is the value of the flag before it. */}}
      {{- $isDropped = regexMatch "^--(config|policy-config-file|scheduler-name|leader-elect[a-z-]*)(=|$)" $word }}
    {{- end }}
    {{- if $isDropped }}
      {{- include "slicewise.unused" (list $root (printf "scheduler.kubeScheduler.%s[%s]" $name $word)) }}
    {{- else }}
      {{- $kept = append $kept $word }}
    {{- end }}
  {{- end }}
  {{- $_ := set $kubeScheduler $name $kept }}
{{- end }}
{{- end }}
