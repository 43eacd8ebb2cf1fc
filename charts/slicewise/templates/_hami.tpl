{{/* What a release of HAMi has in the cluster. With no cluster, as under `helm template`, there is nothing. */}}

{{/* Takes a list: the root context, and a kind of the core API. Gives HAMi's objects as a JSON list. */}}
{{- define "slicewise.hamiObjects" -}}
{{- $root := first . }}
{{- $kind := last . }}
{{- $key := print "HamiObjects" $kind }}
{{- if not (hasKey $root $key) }}
  {{- $found := list }}
  {{- /* In any other namespace, a tenant could have made them. */}}
  {{- range $namespace := list $root.Release.Namespace "kube-system" "hami-system" "hami" | uniq }}
    {{- range (lookup "v1" $kind $namespace "").items }}
      {{- if has (dig "metadata" "labels" "app.kubernetes.io/component" "" .) (list "hami-scheduler" "hami-device-plugin") }}
        {{- $found = append $found . }}
      {{- end }}
    {{- end }}
  {{- end }}
  {{- $_ := set $root $key $found }}
{{- end }}
{{- get $root $key | toJson }}
{{- end }}

{{/* A JSON mapping from each of its node ports to the Service's name. */}}
{{- define "slicewise.hamiNodePorts" -}}
{{- $ports := dict }}
{{- range $service := include "slicewise.hamiObjects" (list . "Service") | fromJsonArray }}
  {{- range $service.spec.ports }}
    {{- with .nodePort }}{{ $_ := set $ports (toJson .) $service.metadata.name }}{{ end }}
  {{- end }}
{{- end }}
{{- toJson $ports }}
{{- end }}

{{/* Takes a list: the root context, an API version, a kind and [NAMESPACE/]NAME. Says so if that object exists, and is not ours. */}}
{{- define "slicewise.isTaken" -}}
{{- $root := first . }}
{{- $namespace := dir (last .) | trimPrefix "." }}
{{- with and ($root.Capabilities.APIVersions.Has (index . 1)) (lookup (index . 1) (index . 2) $namespace (base (last .))) }}
  {{- $release := dig "metadata" "annotations" "meta.helm.sh/release-name" "" . }}
  {{- if ne $release $root.Release.Name }}taken{{ end }}
{{- end }}
{{- end }}

{{/* A warning for each thing that was changed in HAMi's live ConfigMaps, and that our values lack. */}}
{{- define "slicewise.liveConfigWarnings" -}}
{{- $config := .Values.devicePlugin.nodeConfiguration }}
{{- $nodeText := $config.config }}
{{- with $config.externalConfigName }}
  {{- $nodeText = dig "data" "config.json" "" (lookup "v1" "ConfigMap" $.Release.Namespace .) }}
{{- end }}
{{- $ourNodes := include "slicewise.nodeEntries" $nodeText | fromJsonArray }}
{{- $ourDevices := (include "slicewise.deviceConfig" . | fromYaml).nvidia | default dict }}
{{- range $map := include "slicewise.hamiObjects" (list . "ConfigMap") | fromJsonArray }}
  {{- $name := $map.metadata.name }}
  {{- $nodes := list }}
  {{- range include "slicewise.nodeEntries" (dig "data" "config.json" "" $map) | fromJsonArray }}
    {{- $isExample := has .name (list "your-node-name" "m5-cloudinfra-online02") }}
    {{- if not (or $isExample (has . $ourNodes)) }}{{ $nodes = append $nodes (.name | default "a selector") }}{{ end }}
  {{- end }}
  {{- if $nodes }}
WARNING: HAMi's ConfigMap {{ $name }} has node settings that our values lack, for {{ join ", " $nodes }}.
A card that it hides (filterdevices) would be offered. Before you move those nodes, run
  kubectl get configmap {{ $name }} -n {{ $map.metadata.namespace }} -o jsonpath='{.data.config\.json}' > nodes.json
and upgrade with --set-file devicePlugin.nodeConfiguration.config=nodes.json
  {{- end }}
  {{- if and (eq $name $config.externalConfigName) (eq $map.metadata.namespace $.Release.Namespace) }}
WARNING: devicePlugin.nodeConfiguration.externalConfigName is HAMi's own ConfigMap, which goes when HAMi is uninstalled.
  {{- end }}
  {{- $differing := list }}
  {{- range $key, $value := (dig "data" "device-config.yaml" "" $map | fromYaml).nvidia }}
    {{- $ours := include "slicewise.text" (get $ourDevices $key) }}
    {{- if and (hasKey $ourDevices $key) (ne (include "slicewise.text" $value) $ours) }}
      {{- $differing = append $differing (printf "%s: %s, and ours has %s" $key (toJson $value) ($ours | default "none")) }}
    {{- end }}
  {{- end }}
  {{- with $differing }}
WARNING: HAMi's ConfigMap {{ $name }} differs from our device config. Set our values to match, if you want its settings:
  {{ join "\n  " . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A warning for each other way in which we would get in HAMi's way, or it in ours. */}}
{{- define "slicewise.besideHamiWarnings" -}}
{{- $policy := .Values.scheduler.admissionPolicy }}
{{- range include "slicewise.hamiObjects" (list . "ServiceAccount") | fromJsonArray }}
  {{- $account := printf "system:serviceaccount:%s:%s" .metadata.namespace .metadata.name }}
  {{- if and $policy.enabled (not (has $account $policy.extraWriters)) }}
WARNING: HAMi's account {{ $account }} may not write assignments now.
Add it to scheduler.admissionPolicy.extraWriters.
  {{- end }}
{{- end }}
{{- $wanted := dict }}
{{- with .Values.scheduler.service }}
  {{- if eq .type "NodePort" }}
    {{- $_ := set $wanted "scheduler.service.schedulerPort" .schedulerPort }}
    {{- $_ = set $wanted "scheduler.service.monitorPort" .monitorPort }}
  {{- end }}
{{- end }}
{{- with .Values.devicePlugin.service }}
  {{- if eq .type "NodePort" }}{{ $_ := set $wanted "devicePlugin.service.httpPort" .httpPort }}{{ end }}
{{- end }}
{{- range $value, $port := $wanted }}
  {{- with get (include "slicewise.hamiNodePorts" $ | fromJson) (toString $port) }}
WARNING: {{ $value }} is not our node port yet, since HAMi's Service {{ . }} has it. Upgrade again once that has gone.
  {{- end }}
{{- end }}
{{- with .Values.devicePlugin }}
  {{- if and .createRuntimeClass .runtimeClassName (include "slicewise.isTaken" (list $ "node.k8s.io/v1" "RuntimeClass" .runtimeClassName)) }}
WARNING: devicePlugin.createRuntimeClass made nothing, since {{ .runtimeClassName }} exists already.
  {{- end }}
{{- end }}
{{- with .Values.openshift.securityContextConstraints }}
  {{- if and $.Values.platform.openshift .create .name (include "slicewise.isTaken" (list $ "security.openshift.io/v1" "SecurityContextConstraints" .name)) }}
WARNING: openshift.securityContextConstraints.create made nothing, since {{ .name }} exists. Give ours another name.
  {{- end }}
{{- end }}
{{- end }}
