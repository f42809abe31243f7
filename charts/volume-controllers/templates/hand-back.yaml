{{- /*
The built-in controller counts a volume as "uncertain" on a node where its attach or detach was refused, and attaches an
uncertain volume elsewhere without waiting. If both are allowed again at once, a volume that is moving gets a second
attachment. So this policy lets it detach first. It replaces the interlock's policy of the same name in one update.
*/}}
{{- if .Values.takeover.handBack }}
{{- if or (not .Values.takeover.enabled) .Values.dryRun.enabled }}
{{- fail "takeover.handBack ends a takeover: it needs takeover.enabled, and no dryRun.enabled" }}
{{- end }}
{{- if and .Release.IsInstall (include "volume-controllers.isLive" .) }}
{{- fail "takeover.handBack ends a takeover: a new release with it would only stop volumes from attaching" }}
{{- end }}
{{- if include "volume-controllers.enabled" . | splitList "," | has "attach-detach" }}
{{- $name := "volume-controllers-attach-detach" }}
{{- $metadata := include "volume-controllers.metadata" (dict "root" . "name" $name "clusterScoped" true) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [storage.k8s.io]
        apiVersions: ["*"]
        resources: [volumeattachments]
        operations: [CREATE]
  validations:
    - expression: {{ include "volume-controllers.builtInUsers" (dict "root" . "controller" "attach-detach") | printf "!(request.userInfo.username in %s)" | quote }}
      message: volume-controllers is handing back; uninstall its release to let volumes attach
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
