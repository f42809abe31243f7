{{/* The name of a component's ServiceAccount. Takes root and component. */}}
{{- define "volume-controllers.account" -}}
{{- $settings := .root.Values.serviceAccount | default dict }}
{{- if eq (toString $settings.create) "false" }}
{{- $settings.name | required "serviceAccount.create is false, so serviceAccount.name must name your account" }}
{{- else }}
{{- /* A hook runs before the shared account exists, and needs other rights. */}}
{{- $shared := has .component (list "preflight" "test") | ternary "" $settings.name }}
{{- $shared | default (printf "%s-%s" (include "volume-controllers.fullname" .root) .component) }}
{{- end }}
{{- end }}

{{/* Takes the arguments of "metadata". */}}
{{- define "volume-controllers.serviceAccount" }}
{{- $settings := .root.Values.serviceAccount | default dict }}
{{- if ne (toString $settings.create) "false" }}
{{- $annotations := merge dict (.annotations | default dict) ($settings.annotations | default dict) }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "volume-controllers.metadata" (merge (dict "annotations" $annotations "labels" $settings.labels) (omit . "annotations")) }}
{{- if hasKey $settings "automountServiceAccountToken" }}
automountServiceAccountToken: {{ $settings.automountServiceAccountToken }}
{{- end }}
{{- end }}
{{- end }}

{{/* A role and its binding to the component's ServiceAccount. Takes the arguments of "metadata", rules, and optionally users. */}}
{{- define "volume-controllers.grant" -}}
{{- if ne (toString (.root.Values.rbac).create) "false" }}
{{- $kind := .clusterScoped | default false | ternary "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "volume-controllers.metadata" . }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "volume-controllers.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | default (printf "%s-%s" (include "volume-controllers.fullname" .root) .component) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "volume-controllers.account" . | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
  {{- range .users }}
  - { apiGroup: rbac.authorization.k8s.io, kind: User, name: {{ quote . }} }
  {{- end }}
{{- end }}
{{- end }}

{{/* The names of the controllers' Leases, as a JSON list. Takes root and controllers. */}}
{{- define "volume-controllers.leases" -}}
{{- $names := list }}
{{- range .controllers }}{{ $names = append $names (printf "volume-controllers-%s" .) }}{{ end }}
{{- if and (.root.Values.failover).enabled (has "attach-detach" .controllers) }}
{{- $names = append $names "volume-controllers-failover" }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* A Lease is listed and watched by name and created with a PUT, so resourceNames holds for every verb. */}}
{{- define "volume-controllers.leaseRule" -}}
apiGroups: [coordination.k8s.io]
resources: [leases]
resourceNames: {{ include "volume-controllers.leases" . }}
verbs: [get, list, watch, create, update]
{{- end }}
