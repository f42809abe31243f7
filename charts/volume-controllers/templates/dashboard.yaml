{{- with .Values.metrics.dashboard }}
{{- if .enabled }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $index, $panel := ($.Files.Get "files/panels.yaml" | fromYaml).panels }}
{{- $targets := list }}
{{- range $legend, $query := .queries }}
{{- $targets = append $targets (dict "refId" (printf "%c" (add 65 (len $targets))) "expr" $query "legendFormat" $legend) }}
{{- end }}
{{- $panels = append $panels (merge (pick . "title" "description") (dict
  "id" (add1 $index)
  "type" "timeseries"
  "datasource" $source
  "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)))
  "fieldConfig" (dict "defaults" (dict "unit" (.unit | default "short") "min" 0) "overrides" list)
  "targets" $targets)) }}
{{- end }}
{{- $name := include "volume-controllers.fullname" $ }}
{{- $variables := list
  (dict "name" "datasource" "label" "Data source" "type" "datasource" "query" "prometheus")
  (dict "name" "job" "type" "constant" "hide" 2 "query" (include "volume-controllers.job" $)) }}
{{- $dashboard := dict
  "uid" (sha256sum $name | trunc 8 | printf "volume-controllers-%s")
  "title" (printf "Volume controllers (%s)" $.Release.Name)
  "tags" (list "kubernetes" "storage")
  "schemaVersion" 39
  "graphTooltip" 1
  "refresh" "1m"
  "time" (dict "from" "now-3h" "to" "now")
  "templating" (dict "list" $variables)
  "panels" $panels }}
apiVersion: v1
kind: ConfigMap
{{ include "volume-controllers.metadata" (dict "root" $ "component" "dashboard" "namespace" .namespace "labels" .labels "annotations" .annotations) }}
data:
  {{ $name }}.json: | {{- toPrettyJson $dashboard | nindent 4 }}
{{- end }}
{{- end }}
