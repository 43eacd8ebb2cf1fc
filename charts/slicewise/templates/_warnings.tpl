{{- define "slicewise.warnings" -}}
{{- include "slicewise.settle" . }}
{{- include "slicewise.webhookWarnings" . }}
{{- include "slicewise.versionWarnings" . }}
{{- include "slicewise.configWarnings" . }}
{{- include "slicewise.liveConfigWarnings" . }}
{{- include "slicewise.besideHamiWarnings" . }}
{{- with .Unused }}
WARNING: these values have no effect:
{{ sortAlpha . | join ", " | wrap 110 | indent 2 }}
{{- end }}
{{- end }}

{{- define "slicewise.webhookWarnings" -}}
{{- $webhook := .Values.scheduler.admissionWebhook }}
{{- $service := .Values.scheduler.service }}
{{- if not $webhook.enabled }}
WARNING: scheduler.admissionWebhook.enabled is false. Each GPU pod must name schedulerName: {{ .Values.schedulerName }} and
{{ .Values.resourceName }} itself. scheduler.overwriteEnv, scheduler.certManager and GPU pods' runtime class have no effect.
{{- else }}
  {{- if eq $webhook.failurePolicy "Ignore" }}
WARNING: scheduler.admissionWebhook.failurePolicy is Ignore. While the webhook is down, a GPU pod goes to the default
scheduler and fails at its node. Set it to Fail: no pod without a GPU waits on our webhook.
  {{- end }}
  {{- if and $webhook.customURL.enabled (eq $webhook.customURL.port $service.schedulerPort) (ne $service.type "NodePort") }}
WARNING: scheduler.admissionWebhook.customURL calls port {{ $service.schedulerPort }}, which we open only with scheduler.service.type=NodePort.
Unless something else leads from there to us, every GPU pod is refused.
  {{- end }}
  {{- if not $webhook.manageNamespaceSelector }}
WARNING: scheduler.admissionWebhook.manageNamespaceSelector is false. So scheduler.admissionWebhook.namespaceSelector and
a namespace's label hami.io/webhook=ignore have no effect.
  {{- end }}
{{- end }}
{{- end }}

{{- define "slicewise.versionWarnings" -}}
{{- $cluster := include "slicewise.clusterVersion" . }}
{{- $minor := (semver $cluster).Minor | int }}
{{- if gt $minor 37 }}
WARNING: this cluster is {{ $cluster }}, and Slicewise supports 1.30 to 1.37.
{{- end }}
{{- with regexFind `:v1\.[0-9]+` (include "slicewise.kubeSchedulerImage" .) | trimPrefix ":v1." }}
  {{- if not (has (atoi .) (list $minor (sub $minor 1 | int))) }}
WARNING: kube-scheduler 1.{{ . }} is not made for this cluster of {{ $cluster }}, and may place nothing. Leave
scheduler.kubeScheduler.image.tag empty, or imageTag in HAMi's older values.
  {{- end }}
{{- end }}
{{- end }}

{{- define "slicewise.configWarnings" -}}
{{- if and .Values.global.managedNodeSelectorEnable (not .Values.global.managedNodeSelector) }}
WARNING: global.managedNodeSelectorEnable has no effect without global.managedNodeSelector. HAMi's default is usage: gpu.
{{- end }}
{{- with index .Values "device-config" "content" | fromYaml }}
  {{- $content := include "slicewise.lowerKeys" . | fromJson }}
  {{- $given := include "slicewise.lowerKeys" $content.nvidia | fromJson }}
  {{- $made := (include "slicewise.deviceConfigOfValues" $ | fromYaml).nvidia }}
  {{- $lost := list }}
  {{- $defaults := include "slicewise.deviceConfigOfValues" (dict "Values" ($.Files.Get "files/keys.yaml" | fromYaml).fallbacks) | fromYaml }}
  {{- range $key, $value := $made }}
    {{- if not (has (toString $value) (list (get $defaults.nvidia $key) (get $given (lower $key)) | toStrings)) }}
      {{- $lost = append $lost $key }}
    {{- end }}
  {{- end }}
  {{- $ofVendors := list }}
  {{- range $name, $section := $.Vendors }}
    {{- $about := get ($.Files.Get "files/vendors.json" | fromJson).optional $name }}
    {{- $ofVendors = append $ofVendors (lower $about.section) }}
    {{- if and $section (not (hasKey $content (lower $about.section))) }}{{ $lost = append $lost $about.section }}{{ end }}
  {{- end }}
  {{- with $lost }}
WARNING: device-config.content replaces the whole device config, so the values for these keys do not reach it: {{ join ", " . }}.
  {{- end }}
  {{- $read := concat (keys $made) (list "observeOnly" "vgpu" "optOutNamespaces") | join " " | lower | splitList " " }}
  {{- $unread := list }}
  {{- range keys (omit $content "nvidia" "cambricon") }}
    {{- if not (has . $ofVendors) }}{{ $unread = append $unread . }}{{ end }}
  {{- end }}
  {{- range $key := keys $given }}
    {{- if not (has $key $read) }}{{ $unread = append $unread (print "nvidia." $key) }}{{ end }}
  {{- end }}
  {{- with $unread }}
WARNING: we do not read these parts of device-config.content: {{ sortAlpha . | join ", " }}.
  {{- end }}
{{- end }}
{{- range include "slicewise.nodeEntries" .Values.devicePlugin.nodeConfiguration.config | fromJsonArray }}
  {{- if eq (.name | default "*" | toString) "*" }}
WARNING: an entry of devicePlugin.nodeConfiguration.config has no effect, as it names no single node: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
