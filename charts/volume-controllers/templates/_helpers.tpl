{{- define "volume-controllers.name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Valid for a Service, and short enough for the longest suffix. A name that is cut ends in a hash, so that two releases never share one. */}}
{{- define "volume-controllers.fullname" -}}
{{- $name := include "volume-controllers.name" . }}
{{- $full := .Values.fullnameOverride | default (contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name)) | replace "." "-" }}
{{- $full = regexReplaceAll "^([0-9])" $full "v${1}" }}
{{- if gt (len $full) 46 }}{{ $full | trunc 39 | trimSuffix "-" }}-{{ sha256sum $full | trunc 6 }}{{ else }}{{ $full }}{{ end }}
{{- end }}

{{- define "volume-controllers.job" -}}
{{ .Values.metrics.job | default (include "volume-controllers.fullname" .) }}
{{- end }}

{{/* Takes root, and optionally component. */}}
{{- define "volume-controllers.selector" -}}
app.kubernetes.io/name: {{ include "volume-controllers.name" .root | quote }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes root, and optionally component and labels. No value can displace a selector's labels. */}}
{{- define "volume-controllers.labels" -}}
{{- $chart := .root.Chart }}
{{- $standard := dict "app.kubernetes.io/version" $chart.AppVersion "app.kubernetes.io/managed-by" .root.Release.Service "helm.sh/chart" (printf "%s-%s" $chart.Name $chart.Version | replace "+" "_") }}
{{- merge (include "volume-controllers.selector" . | fromYaml) (.labels | default dict) (.root.Values.commonLabels | default dict) $standard | toYaml }}
{{- end }}

{{/* Takes root, and optionally component (which ends the name), name, namespace, clusterScoped, labels and annotations. */}}
{{- define "volume-controllers.metadata" -}}
metadata:
  name: {{ .name | default (list (include "volume-controllers.fullname" .root) .component | compact | join "-") | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "volume-controllers.labels" . | nindent 4 }}
  {{- with merge dict (.annotations | default dict) (.root.Values.commonAnnotations | default dict) }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The enabled controllers, separated by commas. `mode` has a say, so no template reads a controller's `enabled` itself. */}}
{{- define "volume-controllers.enabled" -}}
{{- $rows := .Files.Get "files/controllers.yaml" | fromYaml }}
{{- $mode := .Values.mode | default "replace" }}
{{- $names := list }}
{{- range $name, $controller := .Values.controllers }}
{{- $feedsMonitoring := and (eq $name "findings") (or $.Values.metrics.prometheusRule.enabled $.Values.metrics.dashboard.enabled) }}
{{- $isOn := eq (toString $controller.enabled) "auto" | ternary (or (ne $mode "replace") $feedsMonitoring) $controller.enabled }}
{{- if and $isOn (not (and (eq $mode "add-on") (get $rows $name).twin)) }}{{ $names = append $names $name }}{{ end }}
{{- end }}
{{- join "," $names | required "every controller is switched off: set at least one controllers.<name>.enabled to true" }}
{{- end }}

{{/* The enabled controllers that replace one of kube-controller-manager's, separated by commas. */}}
{{- define "volume-controllers.replacing" -}}
{{- $rows := .Files.Get "files/controllers.yaml" | fromYaml }}
{{- $names := list }}
{{- range include "volume-controllers.enabled" . | splitList "," }}
{{- if (get $rows .).twin }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* Takes root and controllers. Those, and the enabled companions that run in their process, separated by commas. */}}
{{- define "volume-controllers.withCompanions" -}}
{{- $names := .controllers }}
{{- range $name, $row := .root.Files.Get "files/controllers.yaml" | fromYaml }}
{{- if and $row.companion (has $row.companion.host $.controllers) (get $.root.Values $name).enabled }}
{{- $names = append $names $name }}
{{- end }}
{{- end }}
{{- join "," $names }}
{{- end }}

{{/* Takes root and controller. The names that its built-in counterpart may write under, as JSON; its own account is last. */}}
{{- define "volume-controllers.builtInUsers" -}}
{{- $theirs := get (.root.Files.Get "files/interlock.yaml" | fromYaml) .controller }}
{{- $shared := concat (list "system:kube-controller-manager") (.root.Values.interlock.extraUsers | default list) }}
{{- append $shared (printf "system:serviceaccount:kube-system:%s" $theirs.account) | toJson }}
{{- end }}

{{/* The Deployments, as YAML: for each component, its controllers, replicas, resources, extra lists and scheduling. */}}
{{- define "volume-controllers.workloads" -}}
{{- $workloads := dict }}
{{- $replacing := include "volume-controllers.replacing" . | splitList "," }}
{{- range $name := include "volume-controllers.enabled" . | splitList "," }}
{{- $own := get $.Values.controllers $name }}
{{- $component := $.Values.allInOne | ternary "all-in-one" $name }}
{{- $workload := get $workloads $component | default (dict "controllers" list "replicas" $.Values.replicas "resources" (deepCopy ($.Values.resources | default dict))) }}
{{- $_ := set $workload "controllers" (append $workload.controllers $name) }}
{{- range $key := list "extraArgs" "extraVolumes" "extraVolumeMounts" "extraContainers" }}
{{- $_ = set $workload $key (concat (get $workload $key | default (get $.Values $key) | default list) (get $own $key | default list)) }}
{{- end }}
{{- $scheduling := list "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" }}
{{- range $key := $scheduling }}
{{- $_ = set $workload $key (get (hasKey $own $key | ternary $own $.Values) $key) }}
{{- end }}
{{- range $key := concat (list "replicas" "resources") $scheduling }}
{{- if and $.Values.allInOne (hasKey $own $key) }}
{{- fail (printf "controllers.%s.%s has no effect with allInOne: set %s instead" $name $key $key) }}
{{- end }}
{{- end }}
{{- if hasKey $own "replicas" }}{{ $_ = set $workload "replicas" $own.replicas }}{{ end }}
{{- if $.Values.dryRun.enabled }}{{ $_ = set $workload "replicas" (min 1 $workload.replicas) }}{{ end }}
{{- $_ = set $workload "replaces" (or $workload.replaces (has $name $replacing)) }}
{{- if and (not $workload.replaces) (not (hasKey $own "priorityClassName")) (eq (toString $workload.priorityClassName) "system-cluster-critical") }}
{{- $_ = unset $workload "priorityClassName" }}
{{- end }}
{{- $_ = mergeOverwrite $workload.resources ($own.resources | default dict) }}
{{- $_ = set $workloads $component $workload }}
{{- end }}
{{- toYaml $workloads }}
{{- end }}

{{/* The fields that the controllers' pods and the hooks' pods share. Takes root, and optionally scheduling. */}}
{{- define "volume-controllers.podSpec" -}}
enableServiceLinks: false
{{- $values := .root.Values }}
{{- $fields := pick (.scheduling | default $values) "nodeSelector" "affinity" "tolerations" }}
{{- range $key, $value := merge $fields (pick $values "imagePullSecrets" "hostNetwork" "dnsPolicy" "dnsConfig") }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- if hasKey $values.serviceAccount "automountServiceAccountToken" }}
# The account's setting is for other pods: these cannot work without a token.
automountServiceAccountToken: true
{{- end }}
{{- with $values.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes root and component. */}}
{{- define "volume-controllers.podMetadata" -}}
metadata:
  labels: {{- include "volume-controllers.labels" (dict "root" .root "component" .component "labels" .root.Values.podLabels) | nindent 4 }}
  {{- with .root.Values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "volume-controllers.container" -}}
{{- $image := .Values.image }}
{{- /* A values file gives a number as a float, which would print as 2.0261225e+07. */}}
{{- $tag := $image.tag }}
{{- if kindIs "float64" $tag }}{{ $tag = int64 $tag }}{{ end }}
{{- $tag = kindIs "invalid" $tag | ternary "" (toString $tag) -}}
image: {{ printf "%s:%s%s" $image.repository ($tag | default .Chart.AppVersion) (empty $image.digest | ternary "" (printf "@%s" $image.digest)) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.securityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* The variables that every container gets, as a YAML list. */}}
{{- define "volume-controllers.env" -}}
{{- with .Values.apiServer.host }}
- { name: KUBERNETES_SERVICE_HOST, value: {{ quote . }} }
- { name: KUBERNETES_SERVICE_PORT, value: {{ $.Values.apiServer.port | int | quote }} }
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/* Not empty if Helm is talking to a cluster, which `helm template` is not. */}}
{{- define "volume-controllers.isLive" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/* Not empty if the objects of `helm test` are rendered. Anything but Helm would create them with the rest. */}}
{{- define "volume-controllers.hasTest" -}}
{{- $wanted := .Values.tests.enabled | toString }}
{{- $canPass := and (include "volume-controllers.enabled" . | splitList "," | has "pv-binder") (not .Values.dryRun.enabled) .Values.rbac.create }}
{{- if and $canPass (ne $wanted "false") (or (eq $wanted "true") (include "volume-controllers.isLive" .)) }}true{{ end }}
{{- end }}

{{/* The apiVersion of MutatingAdmissionPolicy, if the server has it. */}}
{{- define "volume-controllers.mutatingVersion" -}}
{{- $served := list }}
{{- range list "admissionregistration.k8s.io/v1" "admissionregistration.k8s.io/v1beta1" }}
{{- if $.Capabilities.APIVersions.Has (printf "%s/MutatingAdmissionPolicy" .) }}{{ $served = append $served . }}{{ end }}
{{- end }}
{{- first $served | default "" }}
{{- end }}
