{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $settings := . }}
{{- $rules := list }}
{{- range (tpl ($.Files.Get "files/alerts.yaml") $ | fromYaml).rules }}
{{- $labels := merge (pick . "controller") ($settings.alertLabels | default dict) (pick . "severity") }}
{{- $annotations := set (pick . "summary" "description") "runbook_url" (printf "%s#%s" $settings.runbookUrl (lower .alert)) }}
{{- $rules = append $rules (merge (dict "labels" $labels "annotations" $annotations) (pick . "alert" "expr" "for")) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "volume-controllers.metadata" (dict "root" $ "labels" .labels) }}
spec:
  groups:
    - name: volume-controllers
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}
