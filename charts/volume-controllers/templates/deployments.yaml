{{- range $component, $workload := include "volume-controllers.workloads" . | fromYaml }}
{{- $own := dict "root" $ "component" $component }}
{{- $selector := include "volume-controllers.selector" $own | fromYaml }}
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
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    {{- include "volume-controllers.podMetadata" $own | nindent 4 }}
    spec:
      serviceAccountName: {{ printf "%s-%s" (include "volume-controllers.fullname" $) $component | quote }}
      {{- include "volume-controllers.podSpec" $ | nindent 6 }}
      {{- with $.Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.topologySpreadConstraints }}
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
            - --metrics-bind-address=:{{ int $.Values.metrics.port }}
            - --log-level={{ $.Values.log.level }}
            - --log-format={{ $.Values.log.format }}
            {{- if $.Values.dryRun.enabled }}
            - --dry-run
            - --dry-run-grace-period={{ $.Values.dryRun.gracePeriod }}
            {{- else }}
            - --leader-elect-resource-namespace={{ $.Release.Namespace }}
            {{- end }}
            {{- if has "attach-detach" $workload.controllers }}
            {{- $timeout := (get $.Values.controllers "attach-detach").forceDetachTimeout }}
            - {{ eq $timeout "never" | ternary "--disable-force-detach-on-timeout" (printf "--force-detach-timeout=%s" $timeout) }}
            {{- end }}
            {{- range $workload.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $.Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: {{ int $.Values.metrics.port }}
          startupProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml $workload.resources | nindent 12 }}
          {{- with $workload.extraVolumeMounts }}
          volumeMounts: {{- toYaml . | nindent 12 }}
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
  maxUnavailable: {{ $.Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
{{- end }}
{{- end }}
