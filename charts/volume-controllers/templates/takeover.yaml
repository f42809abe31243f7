{{- /*
A takeover's policies. Each shuts a built-in controller out while our pods keep a claim on kube-controller-manager's Lease,
and does nothing once that has run out. They outlive the release, since they must see the stale process to its end.
docs/takeover.md has the design.
*/}}
{{- if include "volume-controllers.takesOver" . }}
{{- $paramKind := dict "apiVersion" "coordination.k8s.io/v1" "kind" "Lease" }}
{{- $paramRef := dict "namespace" "kube-system" "name" "kube-controller-manager" "parameterNotFoundAction" "Allow" }}
{{- $renewTime := dig "spec" "renewTime" "" (lookup "coordination.k8s.io/v1" "Lease" "kube-system" "kube-controller-manager") }}
{{- range $controller := include "volume-controllers.replacing" . | splitList "," }}
{{- $own := dict "root" $ "controller" $controller }}
{{- $users := include "volume-controllers.builtInUsers" $own }}
{{- $probe := printf "volume-controllers-takeover-%s" $controller }}

{{- /* Helm adopts what a release of the same name has left, and refuses another's. Two copies agree, having one claim. */}}
{{- $name := $probe }}
{{- if include "volume-controllers.isLeftByAnother" (dict "root" $ "kind" "ValidatingAdmissionPolicy" "name" $name) }}
{{- $name = printf "%s-%s" $name (printf "%s/%s" $.Release.Namespace $.Release.Name | sha256sum | trunc 6) }}
{{- end }}
{{- $metadata := include "volume-controllers.outlivingMetadata" (dict "root" $ "name" $name) }}

{{- /*
Once no binding names Leases as its parameter, an API server's copy of them freezes until it restarts. A copy that froze
during a claim would shut the built-in controller out for ever, so one from before this binding does not count.
*/}}
{{- $notBefore := $renewTime }}
{{- if lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicyBinding" "" $name }}
{{- $notBefore = (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" $name).spec | toJson | regexFind "[0-9-]{10}T[0-9:.]+Z" }}
{{- end }}
{{- $shutsOut := include "volume-controllers.shutsOut" (dict "controller" $controller "lease" "params") }}
{{- with $notBefore }}{{ $shutsOut = printf "%s && timestamp(params.spec.renewTime) > timestamp('%s')" $shutsOut . }}{{ end }}
{{- $wasClaimed := include "volume-controllers.shutsOut" (dict "controller" $controller "lease" "oldObject") }}
{{- $isClaimed := include "volume-controllers.shutsOut" (dict "controller" $controller "lease" "object") }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  paramKind: {{ toJson $paramKind }}
  matchConstraints:
    resourceRules:
      {{- include "volume-controllers.builtInRules" $own | trim | nindent 6 }}
      {{- include "volume-controllers.probeRule" $probe | nindent 6 }}
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        resourceNames: [kube-controller-manager]
        operations: [UPDATE, DELETE]
  matchConditions:
    - name: concerned
      expression: >-
        request.resource.resource == 'leases' ? request.namespace == 'kube-system' :
        request.userInfo.username in {{ $users }} || {{ include "volume-controllers.isProbe" $probe }}
  variables:
    {{- include "volume-controllers.builtInVariables" $own | nindent 4 }}
    - name: shutsOut
      expression: {{ quote $shutsOut }}
  validations:
    {{- include "volume-controllers.builtInRefusals" (merge (dict "when" "variables.isBuiltIn && variables.shutsOut") $own) | trim | nindent 4 }}
    # `run --takeover` sends this dry run, to see that the policy is in force and follows the Lease.
    - expression: "!{{ include "volume-controllers.isProbe" $probe }}"
      message: the claim cannot be read
      messageExpression: >-
        'version ' + string(params.metadata.resourceVersion) + ' of the Lease shuts out: ' + (variables.shutsOut ? 'true' : 'false')
    - expression: >-
        variables.resource != 'leases' || !{{ $wasClaimed }} ||
        (request.operation == 'UPDATE' && (object.spec != oldObject.spec || {{ $isClaimed }}))
      message: volume-controllers has a claim on this Lease. To end it, scale the volume-controllers Deployments to 0
      reason: Forbidden
    {{- if eq $controller "attach-detach" }}
    # The stale process exits while it is still shut out. The next one takes the Lease after the claim, and is free.
    - expression: >-
        variables.resource != 'leases' || request.operation != 'UPDATE' || !{{ $isClaimed }} ||
        object.spec.?holderIdentity.orValue('') == '' || object.spec.renewTime == oldObject.spec.renewTime ||
        timestamp(object.spec.renewTime) <= timestamp(object.metadata.annotations['volume-controllers/attach-detach-until'])
      message: volume-controllers has handed back, and this process must restart to learn what is attached
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  paramRef: {{ toJson $paramRef }}
  validationActions: [Deny]

{{- $version := include "volume-controllers.mutatingVersion" $ }}
{{- if and $version (eq $controller "attach-detach") }}
---
# The built-in controller retries a refused Node patch without end. One that succeeds and changes nothing keeps it quiet.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {{ toJson $paramKind }}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: built-in
      expression: {{ printf "request.userInfo.username in %s" $users | quote }}
    - name: shut-out
      expression: {{ quote $shutsOut }}
    - name: changes-the-list
      expression: {{ (get (include "volume-controllers.builtInWrites" $own | fromJson) "nodes/status").field | quote }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/status/volumesAttached', value:
          oldObject.?status.?volumesAttached.orValue([]).map(v, {'name': v.name, 'devicePath': v.devicePath})}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  paramRef: {{ toJson $paramRef }}
{{- end }}
{{- end }}
{{- end }}
