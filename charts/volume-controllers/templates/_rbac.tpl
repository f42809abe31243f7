{{/* The name of a component's ServiceAccount. Takes root and component. */}}
{{- define "volume-controllers.account" -}}
{{- $settings := .root.Values.serviceAccount }}
{{- if not $settings.create }}
{{- $settings.name | required "serviceAccount.create is false, so serviceAccount.name must name your account" }}
{{- else }}
{{- /* A hook runs before the shared account exists, and needs other rights. */}}
{{- $shared := has .component (list "preflight" "test") | ternary "" $settings.name }}
{{- $shared | default (printf "%s-%s" (include "volume-controllers.fullname" .root) .component) }}
{{- end }}
{{- end }}

{{/* Takes the arguments of "metadata". */}}
{{- define "volume-controllers.serviceAccount" }}
{{- $settings := .root.Values.serviceAccount }}
{{- if $settings.create }}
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
{{- if .root.Values.rbac.create }}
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
{{- range include "volume-controllers.withCompanions" . | splitList "," }}
{{- $names = append $names (printf "volume-controllers-%s" .) }}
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

{{/* RBAC rules as a JSON list. Takes a list of tables of verbs by resource.group, and readOnly. */}}
{{- define "volume-controllers.rules" -}}
{{- $verbsOf := dict }}
{{- range .tables }}
{{- range $resource, $verbs := . }}
{{- range $verbs }}
{{- if or (not $.readOnly) (has . (list "get" "list" "watch")) }}
{{- $_ := set $verbsOf $resource (append (get $verbsOf $resource | default list) . | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $rules := list }}
{{- range $resource, $verbs := $verbsOf }}
{{- $parts := splitList "." $resource }}
{{- $rules = append $rules (dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (first $parts)) "verbs" $verbs) }}
{{- end }}
{{- toJson $rules }}
{{- end }}
