{{- $replacing := include "volume-controllers.replacing" . }}
{{- if and $replacing .Values.preflight.enabled (not .Values.dryRun.enabled) }}
{{- $name := printf "%s-preflight" (include "volume-controllers.fullname" .) }}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $own := dict "root" . "component" "preflight" "annotations" $hook }}
{{- include "volume-controllers.serviceAccount" $own }}

{{- /* Another installation's Leases. To tell one from a tenant's, it may make ours, and probe the policies. */}}
{{- $leaseRule := include "volume-controllers.leaseRule" (dict "root" . "controllers" (splitList "," $replacing)) | fromYaml }}
{{- $clusterRules := list (merge (dict "verbs" (list "list")) $leaseRule) }}
{{- $ownRules := list (merge (dict "verbs" (list "create" "update")) $leaseRule) (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "create")) }}

{{- if .Values.takeover.enabled }}
{{- $clusterRules = append $clusterRules (include "volume-controllers.claimRule" . | fromYaml) }}
{{- else }}
{{- /* Who last wrote the controllers' fields. */}}
{{- $clusterRules = concat $clusterRules (list
  (dict "apiGroups" (list "") "resources" (list "persistentvolumes") "verbs" (list "list"))
  (dict "apiGroups" (list "storage.k8s.io") "resources" (list "volumeattachments") "verbs" (list "list"))) }}

{{- /* kube-controller-manager's flags, and when it started. */}}
{{- $rules := list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "list"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" (list "kube-controller-manager") "verbs" (list "get")) }}
{{- include "volume-controllers.grant" (merge (dict "name" (printf "%s-flags" $name) "namespace" "kube-system" "rules" $rules) $own) }}

{{- /* A claim that can never bind, to see who answers it. */}}
{{- $ownRules = append $ownRules (dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "verbs" (list "create" "get" "patch" "delete")) }}
{{- end }}
{{- include "volume-controllers.grant" (merge (dict "clusterScoped" true "rules" $clusterRules) $own) }}
{{- include "volume-controllers.grant" (merge (dict "rules" $ownRules) $own) }}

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
