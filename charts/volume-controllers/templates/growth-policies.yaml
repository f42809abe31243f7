{{- /* A policy that cannot be evaluated changes nothing, and the API server then answers as it would without it. */}}
{{- $version := include "volume-controllers.mutatingVersion" . }}
{{- if and $version .Values.growthPolicies.enabled (not .Values.dryRun.enabled) }}
{{- $enabled := include "volume-controllers.enabled" . | splitList "," }}
{{- range $component, $policy := .Files.Get "files/growth-policies.yaml" | fromYaml }}
{{- $isNeeded := false }}
{{- range $policy.for }}{{ $isNeeded = or $isNeeded (has . $enabled) }}{{ end }}
{{- if and $isNeeded (or $.Values.growthPolicies.newClaims (not $policy.paramKind)) }}
{{- $metadata := include "volume-controllers.metadata" (dict "root" $ "component" $component "clusterScoped" true) }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: {{ $policy.reinvocationPolicy | default "Never" }}
  matchConstraints:
    resourceRules: {{- merge (dict "apiVersions" (list "v1")) $policy.rule | list | toYaml | nindent 6 }}
  {{- pick $policy "paramKind" "matchConditions" "variables" | toYaml | nindent 2 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: {{ quote $policy.patch }}
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ (fromYaml $metadata).metadata.name | quote }}
  {{- if $policy.paramKind }}
  paramRef: { selector: {}, parameterNotFoundAction: Allow }
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
