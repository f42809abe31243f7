{{- with .Values.metrics.serviceMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "volume-controllers.metadata" (dict "root" $ "labels" .labels) }}
spec:
  selector:
    matchLabels: {{- include "volume-controllers.selector" (dict "root" $) | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # The claim counts have a namespace label of their own, as in kube-controller-manager.
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "volume-controllers.job" $ | quote }}
{{- end }}
{{- end }}
