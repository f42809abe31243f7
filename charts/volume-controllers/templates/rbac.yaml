{{- $needs := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $dryRun := .Values.dryRun.enabled }}
{{- range $component, $workload := include "volume-controllers.workloads" . | fromYaml }}
{{- $own := dict "root" $ "component" $component }}
{{- include "volume-controllers.serviceAccount" $own }}

{{- $verbsOf := dict }}
{{- $leases := list }}
{{- range $workload.controllers }}
{{- $leases = append $leases (printf "volume-controllers-%s" .) }}
{{- range $resource, $verbs := get $needs . }}
{{- range $verbs }}
{{- if or (not $dryRun) (has . (list "get" "list" "watch")) }}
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
{{- include "volume-controllers.grant" (merge (dict "clusterScoped" true "rules" $rules) $own) }}

{{- if not $dryRun }}
{{- /* The Lease is listed and watched by name and created with a PUT, so resourceNames holds for every verb. */}}
{{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "resourceNames" $leases "verbs" (list "get" "list" "watch" "create" "update") }}
{{- include "volume-controllers.grant" (merge (dict "rules" (list $rule)) $own) }}

{{- if has "pv-binder" $workload.controllers }}
{{- $rule = dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "create" "delete") }}
{{- $name := printf "%s-recycler" (include "volume-controllers.fullname" $) }}
{{- range (get $.Values.controllers "pv-binder").recyclerNamespaces }}
{{- include "volume-controllers.grant" (merge (dict "name" $name "namespace" . "rules" (list $rule)) $own) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
