{{- $replacing := include "volume-controllers.replacing" . }}
{{- if and $replacing .Values.preflight.enabled (not .Values.dryRun.enabled) (not .Values.takeover.handBack) }}
{{- $name := printf "%s-preflight" (include "volume-controllers.fullname" .) }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $own := dict "root" . "component" "preflight" "annotations" $hook }}
{{- include "volume-controllers.serviceAccount" $own }}

{{- /* Who last wrote the controllers' fields. */}}
{{- $rules := list
  (dict "apiGroups" (list "") "resources" (list "nodes" "persistentvolumes" "persistentvolumeclaims") "verbs" (list "list"))
  (dict "apiGroups" (list "storage.k8s.io") "resources" (list "volumeattachments") "verbs" (list "list")) }}
{{- /* Another installation's Leases. */}}
{{- $leases := dict "root" . "controllers" (splitList "," $replacing) }}
{{- $rules = append $rules (include "volume-controllers.leaseRule" $leases | fromYaml | merge (dict "verbs" (list "list"))) }}
{{- include "volume-controllers.grant" (merge (dict "clusterScoped" true "rules" $rules) $own) }}

{{- /* kube-controller-manager's flags, and when it started. */}}
{{- $rules = list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "kube-controller-manager") "verbs" (list "get")) }}
{{- include "volume-controllers.grant" (merge (dict "name" (printf "%s-flags" $name) "namespace" "kube-system" "rules" $rules) $own) }}

{{- /* A claim that can never bind, to see who answers it. */}}
{{- $rules = list (dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "verbs" (list "create" "get" "patch" "delete")) }}
{{- include "volume-controllers.grant" (merge (dict "rules" $rules) $own) }}

{{- /* Without Helm, nothing deletes the Job, and its pod template cannot be changed. So each set of values gets its own. */}}
{{- $isLive := include "volume-controllers.isLive" . }}
{{- $job := empty $isLive | ternary (printf "%s-%s" $name (list .Values .Chart.Version .Chart.AppVersion | toJson | sha256sum | trunc 6)) $name }}
---
apiVersion: batch/v1
kind: Job
{{ include "volume-controllers.metadata" (dict "root" . "name" $job "component" "preflight" "annotations" (merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $hook)) }}
spec:
  backoffLimit: 0
  {{- if not $isLive }}
  ttlSecondsAfterFinished: 3600
  {{- end }}
  template:
    {{- include "volume-controllers.podMetadata" $own | nindent 4 }}
    spec:
      serviceAccountName: {{ include "volume-controllers.account" $own | quote }}
      restartPolicy: Never
      {{- include "volume-controllers.podSpec" $own | nindent 6 }}
      containers:
        - name: preflight
          {{- include "volume-controllers.container" . | nindent 10 }}
          args:
            - preflight
            - --controllers={{ $replacing }}
            - --probe-namespace={{ .Release.Namespace }}
            - --leader-elect-resource-namespace={{ .Release.Namespace }}
            {{- if .Values.takeover.enabled }}
            - --takeover
            {{- end }}
          {{- with include "volume-controllers.env" . | trim }}
          env: {{- . | nindent 12 }}
          {{- end }}
          resources: {{- toYaml (.Values.resources | default dict) | nindent 12 }}
{{- end }}
