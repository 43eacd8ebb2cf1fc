{{/* The vendors that are off until the operator turns them on. files/vendors.json describes them. */}}

{{/*
Takes a list: the root context, and the values before they are settled. Moves those of each vendor that is on to
.Vendors, as its section of the device config. Those of the others stay, to be named as having no effect.
*/}}
{{- define "slicewise.takeVendorValues" -}}
{{- $root := first . }}
{{- $values := last . }}
{{- $all := ($root.Files.Get "files/vendors.json" | fromJson).optional }}
{{- $known := list "all" }}
{{- range $name, $about := $all }}
  {{- if not $about.isAlwaysOn }}{{ $known = concat $known (list $name $about.section) | uniq }}{{ end }}
{{- end }}
{{- $listed := $values.vendors | default list | join "," | nospace | lower | splitList "," | compact }}
{{- range $listed }}
  {{- if not (has . $known) }}{{ fail (printf "the value vendors has %s, but it takes some of %s" . (join ", " $known)) }}{{ end }}
{{- end }}
{{- $asInHami := dict "name" "vendorsAsInHami" "value" $values.vendorsAsInHami }}
{{- include "slicewise.convert" (list (dict "fallback" false) $asInHami) }}

{{- $devices := kindIs "map" $values.devices | ternary $values.devices dict }}
{{- $_ := set $root "Vendors" dict }}
{{- range $name, $about := $all }}
  {{- $own := kindIs "map" (get $devices $name) | ternary (get $devices $name) dict }}
  {{- $isNamed := or (has "all" $listed) (has $name $listed) (has $about.section $listed) }}
  {{- $unlessSaid := or $isNamed (and $asInHami.value $about.isOnInHami) }}
  {{- $enabled := dict "name" (printf "devices.%s.enabled" $name) "value" $own.enabled }}
  {{- include "slicewise.convert" (list (dict "fallback" $unlessSaid) $enabled) }}
  {{- $hadKeys := not (empty $own) }}
  {{- $_ := unset $own "enabled" }}
  {{- /* HAMi's values say `enabled: false` by default, so naming a vendor wins over that. */}}
  {{- if or $enabled.value (has $name $listed) (has $about.section $listed) $about.isAlwaysOn }}
    {{- $section := dict }}
    {{- range $about.values }}
      {{- $parent := $values }}
      {{- range splitList "." .path | initial }}
        {{- $parent = kindIs "map" (get $parent .) | ternary (get $parent .) dict }}
      {{- end }}
      {{- $last := splitList "." .path | last }}
      {{- if get $parent $last }}{{ $_ := set $section .key (get $parent $last) }}{{ end }}
      {{- if not (hasPrefix "scheduler." .path) }}{{ $_ := unset $parent $last }}{{ end }}
    {{- end }}
    {{- $_ := set $root.Vendors $name $section }}
    {{- range $key, $_ := $own }}
      {{- include "slicewise.unused" (list $root (printf "devices.%s.%s" $name $key)) }}
      {{- $_ := unset $own $key }}
    {{- end }}
  {{- end }}
  {{- if and $hadKeys (not $own) }}{{ $_ := unset $devices $name }}{{ end }}
{{- end }}
{{- end }}

{{/* The value of --vendors. */}}
{{- define "slicewise.vendorNames" -}}
{{- $all := (.Files.Get "files/vendors.json" | fromJson).optional }}
{{- $names := list }}
{{- range $name, $_ := .Vendors }}
  {{- if not (get $all $name).isAlwaysOn }}{{ $names = append $names $name }}{{ end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* Their sections of the device config, with what the values change. */}}
{{- define "slicewise.vendorSections" -}}
{{- $all := (.Files.Get "files/vendors.json" | fromJson).optional }}
{{- range $name, $section := .Vendors }}
{{- if $section }}
{{ dict (get $all $name).section $section | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* As JSON, by the device config in force: their resources, annotations, assignments and pluginEdits. */}}
{{- define "slicewise.namesOfVendors" -}}
{{- if not (hasKey . "VendorNames") }}
  {{- $all := (.Files.Get "files/vendors.json" | fromJson).optional }}
  {{- $config := include "slicewise.lowerKeys" (include "slicewise.deviceConfig" . | fromYaml) | fromJson }}
  {{- $names := dict "resources" list "annotations" list "assignments" list "pluginEdits" list }}
  {{- range $name, $_ := .Vendors }}
    {{- $about := get $all $name }}
    {{- $given := get $config (lower $about.section) }}
    {{- $section := kindIs "slice" $given | ternary (dict "configs" $given) (include "slicewise.lowerKeys" $given | fromJson) }}
    {{- range $key, $usual := $about.resources }}
      {{- $_ := set $names "resources" (append $names.resources (get $section $key | default $usual)) }}
    {{- end }}
    {{- range hasKey $about "entries" | ternary ($section.configs | default $about.entries) (list dict) }}
      {{- $entry := include "slicewise.lowerKeys" . | fromJson }}
      {{- range $key, $resource := $entry }}
        {{- if and (hasPrefix "resource" $key) $resource }}{{ $_ := set $names "resources" (append $names.resources $resource) }}{{ end }}
      {{- end }}
      {{- $word := $entry.annotationstem | default $entry.commonword | default "" | toString }}
      {{- range $list := list "annotations" "assignments" "pluginEdits" }}
        {{- range get $about $list }}
          {{- $_ := set $names $list (append (get $names $list) (replace "WORD" $word .) | uniq) }}
        {{- end }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $_ := set . "VendorNames" $names }}
{{- end }}
{{- toJson .VendorNames }}
{{- end }}
