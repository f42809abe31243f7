{{- $needs := .Files.Get "files/rules.yaml" | fromYaml }}
{{- $dryRun := .Values.dryRun.enabled }}
{{- $users := (.Values.rbac).extraUsers }}
{{- $workloads := include "volume-controllers.workloads" . | fromYaml }}
{{- $sharedAccount := (.Values.serviceAccount).name }}
{{- if $sharedAccount }}
{{- include "volume-controllers.serviceAccount" (dict "root" . "name" $sharedAccount) }}
{{- end }}

{{- range $component, $workload := $workloads }}
{{- $own := dict "root" $ "component" $component "users" $users }}
{{- if not $sharedAccount }}{{ include "volume-controllers.serviceAccount" $own }}{{ end }}

{{- $tables := list }}
{{- range $workload.controllers }}{{ $tables = append $tables (get $needs .) }}{{ end }}
{{- if and ($.Values.failover).enabled (has "attach-detach" $workload.controllers) }}
{{- $tables = append $tables (dict "pods" (list "get" "delete") "pods/status" (list "patch") ) }}
{{- end }}
{{- $verbsOf := dict }}
{{- range $tables }}
{{- range $resource, $verbs := . }}
{{- range $verbs }}
{{- if or (not $dryRun) (has . (list "get" "list" "watch")) }}
{{- $_ := set $verbsOf $resource (append (get $verbsOf $resource | default list) . | uniq) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- if ($.Values.metrics.tls).enabled }}
{{- $_ := set $verbsOf "tokenreviews.authentication.k8s.io" (list "create") }}
{{- $_ = set $verbsOf "subjectaccessreviews.authorization.k8s.io" (list "create") }}
{{- end }}
{{- $rules := list }}
{{- range $resource, $verbs := $verbsOf }}
{{- $parts := splitList "." $resource }}
{{- $rules = append $rules (dict "apiGroups" (list (rest $parts | join ".")) "resources" (list (first $parts)) "verbs" $verbs) }}
{{- end }}
{{- $leases := dict "root" $ "controllers" $workload.controllers }}
{{- if not $dryRun }}
{{- /* To find another installation's. */}}
{{- $rules = append $rules (include "volume-controllers.leaseRule" $leases | fromYaml | merge (dict "verbs" (list "list"))) }}
{{- end }}
{{- include "volume-controllers.grant" (merge (dict "clusterScoped" true "rules" $rules) $own) }}

{{- if and ($.Values.failover).enabled (has "attach-detach" $workload.controllers) }}
{{- $rule := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "list" "watch") }}
{{- $name := printf "%s-node-leases" (include "volume-controllers.fullname" $) }}
{{- include "volume-controllers.grant" (merge (dict "name" $name "namespace" "kube-node-lease" "rules" (list $rule)) $own) }}
{{- end }}

{{- if not $dryRun }}
{{- include "volume-controllers.grant" (merge (dict "rules" (list (include "volume-controllers.leaseRule" $leases | fromYaml))) $own) }}

{{- if has "pv-binder" $workload.controllers }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get" "create" "delete") }}
{{- $name := printf "%s-recycler" (include "volume-controllers.fullname" $) }}
{{- range (get $.Values.controllers "pv-binder").recyclerNamespaces }}
{{- include "volume-controllers.grant" (merge (dict "name" $name "namespace" . "rules" (list $rule)) $own) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
When allInOne changes, Helm deletes what the release no longer has while the old pods are still stopping. So the
accounts of the other layout stay, with no right but to release their Leases.
*/}}
{{- if not (or $dryRun $sharedAccount) }}
{{- $enabled := include "volume-controllers.enabled" . | splitList "," }}
{{- range $component := .Values.allInOne | ternary $enabled (list "all-in-one") }}
{{- $own := dict "root" $ "component" $component }}
{{- $rule := include "volume-controllers.leaseRule" (dict "root" $ "controllers" ($.Values.allInOne | ternary (list $component) $enabled)) | fromYaml }}
{{- include "volume-controllers.serviceAccount" $own }}
{{- include "volume-controllers.grant" (merge (dict "rules" (list $rule)) $own) }}
{{- end }}
{{- end }}
