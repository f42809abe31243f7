{{- /*
For each controller that replaces a built-in one. The names are the same in every release, which is how Helm refuses a second one.
A policy that cannot be evaluated lets the request pass, so that it never stands in the way of a recovery.
*/}}
{{- $isOn := .Values.interlock.enabled }}
{{- if and .Values.takeover.enabled (not $isOn) }}
{{- fail "takeover.enabled needs interlock.enabled: nothing else stops the built-in controllers" }}
{{- end }}
{{- if and $isOn (not .Values.dryRun.enabled) }}
{{- range $controller := include "volume-controllers.replacing" . | splitList "," | compact }}
{{- $own := dict "root" $ "controller" $controller }}
{{- $interlock := printf "volume-controllers-%s" $controller }}
{{- $reservation := printf "%s-lease" $interlock }}
---
# Keeps tenants from holding a Lease of the controller's name, which would look like a second installation.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "volume-controllers.metadata" (dict "root" $ "name" $reservation "clusterScoped" true) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        resourceNames: {{ include "volume-controllers.leases" (dict "root" $ "controllers" (list $controller)) }}
        operations: [CREATE, UPDATE]
      {{- include "volume-controllers.probeRule" $reservation | nindent 6 }}
  validations:
    - expression: request.resource.resource != 'events'
      message: the interlock is in force
    - expression: >-
        request.namespace == '{{ $.Release.Namespace }}' ||
        authorizer.group('coordination.k8s.io').resource('leases').name(request.name).check('list').allowed()
      message: this Lease's name is reserved for volume-controllers
      reason: Forbidden

{{- $names := list $reservation }}
{{- if not $.Values.takeover.enabled }}
{{- $names = append $names $interlock }}
---
# The built-in controller is switched off by its flag. This refuses its writes if it ever comes back.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "volume-controllers.metadata" (dict "root" $ "name" $interlock "clusterScoped" true) }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      {{- include "volume-controllers.builtInRules" $own | trim | nindent 6 }}
      {{- include "volume-controllers.probeRule" $interlock | nindent 6 }}
  matchConditions:
    - name: concerned
      expression: >-
        request.userInfo.username in {{ include "volume-controllers.builtInUsers" $own }} ||
        {{ include "volume-controllers.isProbe" $interlock }}
  variables: {{- include "volume-controllers.builtInVariables" $own | nindent 4 }}
  validations:
    {{- include "volume-controllers.builtInRefusals" (merge (dict "when" "variables.isBuiltIn") $own) | trim | nindent 4 }}
    - expression: "!{{ include "volume-controllers.isProbe" $interlock }}"
      message: the interlock is in force
{{- else if include "volume-controllers.isLeftByAnother" (dict "root" $ "kind" "ValidatingAdmissionPolicy" "name" $interlock) }}
{{- fail (printf "another release already runs %s: it owns ValidatingAdmissionPolicy %s" $controller $interlock) }}
{{- end }}
{{- range $names }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "volume-controllers.metadata" (dict "root" $ "name" . "clusterScoped" true) }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
