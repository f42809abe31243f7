{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "volume-controllers.metadata" (dict "root" $) }}
spec:
  podSelector:
    matchLabels: {{- include "volume-controllers.selector" (dict "root" $) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - { protocol: TCP, port: {{ int $.Values.metrics.port }} }
      {{- with .metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
  egress:
    - ports:
        {{- $ports := .apiServerPorts }}
        {{- if $.Values.apiServer.host }}{{ $ports = append $ports $.Values.apiServer.port }}{{ end }}
        {{- range $ports | toStrings | uniq }}
        - { protocol: TCP, port: {{ int . }} }
        {{- end }}
      {{- with .apiServerTo }}
      to: {{- toYaml . | nindent 8 }}
      {{- end }}
    # Some clusters give pods the API server's name instead of its address.
    - ports:
        - { protocol: UDP, port: 53 }
        - { protocol: TCP, port: 53 }
{{- end }}
{{- end }}
