apiVersion: v1
kind: Service
{{ include "volume-controllers.metadata" (dict "root" . "annotations" .Values.metrics.service.annotations) }}
spec:
  clusterIP: None
  # The metrics of a replica that is not ready are the ones that say why.
  publishNotReadyAddresses: true
  selector: {{- include "volume-controllers.selector" (dict "root" .) | nindent 4 }}
  ports:
    - name: metrics
      port: {{ int .Values.metrics.port }}
      targetPort: metrics
