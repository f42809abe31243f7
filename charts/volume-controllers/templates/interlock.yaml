{{- /*
One policy for each controller that replaces a built-in one. Its name is the same in every release, which is how Helm refuses a second one.
A policy that cannot be evaluated lets the request pass, so that it never stands in the way of a recovery.
*/}}
{{- $isOn := .Values.interlock.enabled }}
{{- if and .Values.takeover.enabled (not $isOn) }}
{{- fail "takeover.enabled needs interlock.enabled: nothing else stops the built-in controllers" }}
{{- end }}
{{- if and $isOn (not .Values.dryRun.enabled) (not .Values.takeover.handBack) }}
{{- $builtIn := .Files.Get "files/interlock.yaml" | fromYaml }}
{{- range $controller := include "volume-controllers.replacing" . | splitList "," | compact }}
{{- $name := printf "volume-controllers-%s" $controller }}
{{- $metadata := include "volume-controllers.metadata" (dict "root" $ "name" $name "clusterScoped" true) }}
{{- $theirs := get $builtIn $controller }}
{{- $users := include "volume-controllers.builtInUsers" (dict "root" $ "controller" $controller) }}
{{- $account := fromJsonArray $users | last }}
{{- $writes := $theirs.writes }}
{{- with $theirs.events }}
{{- $_ := set $writes "events" (dict "operations" (list "CREATE" "UPDATE") "field" (printf "object.?source.?component.orValue('') == '%s'" .)) }}
{{- end }}
{{- $leases := include "volume-controllers.leases" (dict "root" $ "controllers" (list $controller)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      {{- range $resource, $write := $writes }}
      {{- $parts := splitList "." $resource }}
      - apiGroups: [{{ rest $parts | join "." | quote }}]
        apiVersions: ["*"]
        resources: [{{ first $parts }}]
        operations: {{ toJson $write.operations }}
      {{- end }}
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [events]
        resourceNames: [{{ $name }}-probe]
        operations: [CREATE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        resourceNames: {{ $leases }}
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: concerned
      expression: >-
        request.userInfo.username in {{ $users }} || request.resource.resource == 'leases' ||
        (request.resource.resource == 'events' && request.?name.orValue('') == '{{ $name }}-probe')
  variables:
    - name: resource
      expression: "request.resource.resource + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)"
    - name: isBuiltIn
      expression: {{ printf "request.userInfo.username in %s" $users | quote }}
    - name: isAccount
      expression: request.userInfo.username == '{{ $account }}'
    - name: changedFinalizers
      expression: >-
        object.metadata.?finalizers.orValue([]).filter(f, !(f in oldObject.metadata.?finalizers.orValue([]))) +
        oldObject.metadata.?finalizers.orValue([]).filter(f, !(f in object.metadata.?finalizers.orValue([])))
  validations:
    {{- range $resource, $write := $writes }}
    {{- $whose := $write.always | default false | ternary "" "variables.isAccount || " }}
    - expression: {{ printf "!(variables.isBuiltIn && variables.resource == '%s' && (%s(%s)))" (splitList "." $resource | first) $whose $write.field | quote }}
      message: volume-controllers runs {{ $controller }} in place of kube-controller-manager
      reason: Forbidden
    {{- end }}
    # `run --takeover` sends this dry run, and writes only while it is refused.
    - expression: "!(variables.resource == 'events' && request.?name.orValue('') == '{{ $name }}-probe')"
      message: the interlock is in force
    # The controllers wait while such a Lease is live in another namespace, so a tenant must not be able to hold one.
    - expression: >-
        variables.resource != 'leases' || request.namespace == '{{ $.Release.Namespace }}' ||
        authorizer.group('coordination.k8s.io').resource('leases').name(request.name).check('list').allowed()
      message: this Lease's name is reserved for volume-controllers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]

{{- $version := include "volume-controllers.mutatingVersion" $ }}
{{- if and $.Values.takeover.enabled $version (eq $controller "attach-detach") }}
---
# The built-in controller retries a refused Node patch without end, and skips the detach that was to follow it.
# A patch that succeeds and changes nothing lets it keep up with what we attach and detach.
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: built-in
      expression: {{ printf "request.userInfo.username in %s" $users | quote }}
    - name: changes-the-list
      expression: {{ (get $writes "nodes/status").field | quote }}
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
{{- end }}
{{- end }}
{{- end }}
