{{- $rows := .Files.Get "files/controllers.yaml" | fromYaml }}
{{- range $component, $workload := include "volume-controllers.workloads" . | fromYaml }}
{{- $own := dict "root" $ "component" $component }}
{{- $selector := include "volume-controllers.selector" $own | fromYaml }}
{{- $tls := $.Values.metrics.tls.enabled }}
{{- $port := int $.Values.metrics.port }}
{{- if $.Values.hostNetwork }}
{{- /* Pods of different controllers share a host. Each controller keeps its port when another is switched on or off. */}}
{{- with get $rows $component }}{{ $port = add $port .portOffset }}{{ end }}
{{- end }}

{{- /* The first toleration that matches a taint decides, so the user's own come first. */}}
{{- $seconds := int $.Values.deadNodeTolerationSeconds }}
{{- range list "unreachable" "not-ready" }}
{{- $toleration := dict "key" (printf "node.kubernetes.io/%s" .) "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" $seconds }}
{{- $_ := set $workload "tolerations" (append ($workload.tolerations | default list) $toleration) }}
{{- end }}

{{- /*
The scheduler ignores every soft constraint on a node that lacks the label of any one of them, so the spread by host
is a hard one. It counts only nodes that can take the pod: with one left, both replicas run there.
*/}}
{{- $spread := $workload.topologySpreadConstraints | default list }}
{{- $byHost := dict "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "DoNotSchedule" }}
{{- $addsByHost := $.Values.spreadByHost }}
{{- range $spread }}
{{- if deepEqual (pick . "topologyKey" "whenUnsatisfiable") $byHost }}{{ $addsByHost = false }}{{ end }}
{{- end }}
{{- if $addsByHost }}{{ $spread = append $spread (merge (dict "maxSkew" 1 "nodeTaintsPolicy" "Honor") $byHost) }}{{ end }}

{{- if $tls }}
{{- $secret := $.Values.metrics.tls.secretName | required "metrics.tls.enabled needs metrics.tls.secretName" }}
{{- $_ := set $workload "extraVolumes" (append ($workload.extraVolumes | default list) (dict "name" "metrics-tls" "secret" (dict "secretName" $secret))) }}
{{- $_ = set $workload "extraVolumeMounts" (append ($workload.extraVolumeMounts | default list) (dict "name" "metrics-tls" "mountPath" "/etc/metrics-tls" "readOnly" true)) }}
{{- end }}

{{- /* Values that a controller takes as a file, by its flag. The kubelet updates a mounted ConfigMap in place. */}}
{{- $files := dict }}
{{- range $name := $workload.controllers }}
{{- range $key, $arg := (get $rows $name).args }}
{{- $text := get (get $.Values.controllers $name) $key }}
{{- if and $arg.asFile $text }}{{ $_ := set $files $arg.flag $text }}{{ end }}
{{- end }}
{{- end }}
{{- if $files }}
{{- $configMap := printf "%s-%s" (include "volume-controllers.fullname" $) $component }}
{{- $_ := set $workload "extraVolumes" (append ($workload.extraVolumes | default list) (dict "name" "flag-files" "configMap" (dict "name" $configMap))) }}
{{- $_ = set $workload "extraVolumeMounts" (append ($workload.extraVolumeMounts | default list) (dict "name" "flag-files" "mountPath" "/etc/flag-files" "readOnly" true)) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "volume-controllers.metadata" $own }}
data: {{ toJson $files }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "volume-controllers.metadata" $own }}
spec:
  replicas: {{ int $workload.replicas }}
  revisionHistoryLimit: 3
  # A replica is ready once its caches are full, so a leader that is stopped always has a warm successor.
  strategy:
    type: RollingUpdate
    {{- if $.Values.hostNetwork }}
    # An extra pod might find no host with its port free.
    rollingUpdate: { maxUnavailable: 1, maxSurge: 0 }
    {{- else }}
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
    {{- end }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    {{- include "volume-controllers.podMetadata" $own | nindent 4 }}
    spec:
      serviceAccountName: {{ include "volume-controllers.account" $own | quote }}
      {{- include "volume-controllers.podSpec" (dict "root" $ "scheduling" $workload) | nindent 6 }}
      {{- with $workload.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $spread }}
      topologySpreadConstraints:
        {{- range . }}
        {{- $defaults := hasKey . "labelSelector" | ternary dict (dict "labelSelector" (dict "matchLabels" $selector) "matchLabelKeys" (list "pod-template-hash")) }}
        {{- merge (deepCopy .) $defaults | list | toYaml | nindent 8 }}
        {{- end }}
      {{- end }}
      containers:
        - name: controller
          {{- include "volume-controllers.container" $ | nindent 10 }}
          args:
            - run
            - --controllers={{ join "," $workload.controllers }}
            - --metrics-bind-address=:{{ $port }}
            {{- if $tls }}
            - --metrics-tls-cert-file=/etc/metrics-tls/tls.crt
            - --metrics-tls-private-key-file=/etc/metrics-tls/tls.key
            {{- end }}
            - --log-level={{ $.Values.log.level }}
            - --log-format={{ $.Values.log.format }}
            {{- if $.Values.dryRun.enabled }}
            - --dry-run
            - --dry-run-grace-period={{ $.Values.dryRun.gracePeriod }}
            {{- else }}
            - --leader-elect-resource-namespace={{ $.Release.Namespace }}
            - --installed-controllers={{ include "volume-controllers.enabled" $ }}
            {{- if $.Values.takeover.enabled }}
            - --takeover
            {{- end }}
            {{- end }}
            {{- range $name := include "volume-controllers.withCompanions" (dict "root" $ "controllers" $workload.controllers) | splitList "," }}
            {{- with (get $rows $name).companion }}
            - --{{ .flag }}
            {{- end }}
            {{- range $key, $arg := (get $rows $name).args }}
            {{- $value := get (get $.Values.controllers $name) $key | toString }}
            {{- if and $arg.asFile $value }}
            - --{{ $arg.flag }}=/etc/flag-files/{{ $arg.flag }}
            {{- else if and $arg.flag $value }}
            - {{ get ($arg.except | default dict) $value | default (printf "--%s=%s" $arg.flag $value) | quote }}
            {{- end }}
            {{- end }}
            {{- end }}
            {{- range $workload.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with include "volume-controllers.env" $ | trim }}
          env: {{- . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ $port }}
          {{- range $probe, $defaults := dict
            "startupProbe" (dict "periodSeconds" 2 "timeoutSeconds" 5 "failureThreshold" 60)
            "livenessProbe" (dict "periodSeconds" 10 "timeoutSeconds" 10 "failureThreshold" 6)
            "readinessProbe" (dict "periodSeconds" 5 "timeoutSeconds" 5) }}
          {{- $given := get $.Values $probe | default dict }}
          {{- if ne (toString $given.enabled) "false" }}
          {{ $probe }}:
            httpGet:
              path: {{ eq $probe "readinessProbe" | ternary "/readyz" "/healthz" }}
              port: metrics
              {{- if $tls }}
              scheme: HTTPS
              {{- end }}
            {{- merge (omit $given "enabled") $defaults | toYaml | nindent 12 }}
          {{- end }}
          {{- end }}
          resources: {{- toYaml $workload.resources | nindent 12 }}
          {{- with $workload.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
        {{- with $workload.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $workload.extraVolumes }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- if and $.Values.podDisruptionBudget.enabled (gt (int $workload.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "volume-controllers.metadata" $own }}
spec:
  {{- if hasKey $.Values.podDisruptionBudget "minAvailable" }}
  minAvailable: {{ $.Values.podDisruptionBudget.minAvailable }}
  {{- else }}
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  {{- end }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
