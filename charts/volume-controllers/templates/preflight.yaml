{{- if and .Values.preflight.enabled (not .Values.dryRun.enabled) }}
{{- $name := printf "%s-preflight" (include "volume-controllers.fullname" .) }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $own := dict "root" . "component" "preflight" "annotations" $hook }}
{{- include "volume-controllers.serviceAccount" $own }}

{{- /* Who last wrote the controllers' fields. */}}
{{- $rules := list
  (dict "apiGroups" (list "") "resources" (list "nodes" "persistentvolumes" "persistentvolumeclaims") "verbs" (list "list"))
  (dict "apiGroups" (list "storage.k8s.io") "resources" (list "volumeattachments") "verbs" (list "list")) }}
{{- include "volume-controllers.grant" (merge (dict "clusterScoped" true "rules" $rules) $own) }}

{{- /* kube-controller-manager's flags, and when it started. */}}
{{- $rules = list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "kube-controller-manager") "verbs" (list "get")) }}
{{- include "volume-controllers.grant" (merge (dict "name" (printf "%s-flags" $name) "namespace" "kube-system" "rules" $rules) $own) }}

{{- /* A claim that can never bind, to see who answers it. */}}
{{- $rules = list (dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "verbs" (list "create" "get" "patch" "delete")) }}
{{- include "volume-controllers.grant" (merge (dict "rules" $rules) $own) }}
---
apiVersion: batch/v1
kind: Job
{{ include "volume-controllers.metadata" (dict "root" . "component" "preflight" "annotations" (merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $hook)) }}
spec:
  backoffLimit: 0
  template:
    {{- include "volume-controllers.podMetadata" $own | nindent 4 }}
    spec:
      serviceAccountName: {{ quote $name }}
      restartPolicy: Never
      {{- include "volume-controllers.podSpec" . | nindent 6 }}
      containers:
        - name: preflight
          {{- include "volume-controllers.container" . | nindent 10 }}
          args:
            - preflight
            - --controllers={{ include "volume-controllers.enabled" . }}
            - --probe-namespace={{ .Release.Namespace }}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml (.Values.resources | default dict) | nindent 12 }}
{{- end }}
