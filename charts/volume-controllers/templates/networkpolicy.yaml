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
{{- if has "autogrow" (include "volume-controllers.enabled" $ | splitList ",") }}
{{- $own := dict "root" $ "component" ($.Values.allInOne | ternary "all-in-one" "autogrow") }}
{{- $ports := .usagePorts }}
{{- if not $ports }}
{{- $ports = list 10250 }}
{{- with $.Values.controllers.autogrow.prometheusUrl }}
{{- /* A policy sees the port of Prometheus' pod, which is often not that of its Service. */}}
{{- $url := urlParse . }}
{{- $ports = list 9090 (regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80)) }}
{{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "volume-controllers.metadata" $own }}
spec:
  podSelector:
    matchLabels: {{- include "volume-controllers.selector" $own | nindent 6 }}
  policyTypes: [Egress]
  egress:
    - ports:
        {{- range $ports | toStrings | uniq }}
        - { protocol: TCP, port: {{ int . }} }
        {{- end }}
      {{- with .usageTo }}
      to: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
