{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "volume-controllers.metadata" (dict "root" $ "namespace" .namespace "labels" .labels "annotations" .annotations) }}
spec:
  namespaceSelector:
    matchNames: [{{ quote $.Release.Namespace }}]
  selector:
    matchLabels: {{- include "volume-controllers.selector" (dict "root" $) | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      {{- with .scrapeTimeout }}
      scrapeTimeout: {{ . }}
      {{- end }}
      {{- if $.Values.metrics.tls.enabled }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      {{- $ca := dict "secret" (dict "name" $.Values.metrics.tls.secretName "key" "ca.crt") }}
      {{- $serverName := printf "%s.%s.svc" (include "volume-controllers.fullname" $) $.Release.Namespace }}
      tlsConfig: {{- .tlsConfig | default (dict "ca" $ca "serverName" $serverName) | toYaml | nindent 8 }}
      {{- end }}
      {{- with .metricRelabelings }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
      # The claim counts have a namespace label of their own, as in kube-controller-manager.
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "volume-controllers.job" $ | quote }}
        {{- with .relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
