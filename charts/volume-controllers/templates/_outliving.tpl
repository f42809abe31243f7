{{/*
Takes root and name. The metadata of an admission policy or binding that must stay when the release goes, whether Helm,
Argo CD or Flux removes it. The label is what the step in NOTES.txt selects.
*/}}
{{- define "volume-controllers.outlivingMetadata" -}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- $labels := dict "volume-controllers/outlives-release" "true" }}
{{- include "volume-controllers.metadata" (dict "root" .root "name" .name "clusterScoped" true "annotations" $annotations "labels" $labels) }}
{{- end }}

{{/* Takes root, kind and name. Not empty if a release of another name has left that object, which Helm would refuse to adopt. */}}
{{- define "volume-controllers.isLeftByAnother" -}}
{{- with lookup "admissionregistration.k8s.io/v1" .kind "" .name }}
{{- $annotations := .metadata.annotations | default dict }}
{{- $owner := list (get $annotations "meta.helm.sh/release-name") (get $annotations "meta.helm.sh/release-namespace") }}
{{- if not (deepEqual $owner (list $.root.Release.Name $.root.Release.Namespace)) }}true{{ end }}
{{- end }}
{{- end }}
