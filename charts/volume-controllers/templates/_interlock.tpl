{{/* Takes root and controller. The writes of its built-in counterpart, events included, as JSON. */}}
{{- define "volume-controllers.builtInWrites" -}}
{{- $theirs := get (.root.Files.Get "files/interlock.yaml" | fromYaml) .controller }}
{{- with $theirs.events }}
{{- $_ := set $theirs.writes "events" (dict "operations" (list "CREATE" "UPDATE") "field" (printf "object.?source.?component.orValue('') == '%s'" .)) }}
{{- end }}
{{- toJson $theirs.writes }}
{{- end }}

{{/* Takes a policy's name. The rule for the dry run by which a process finds out that the policy is in force. */}}
{{- define "volume-controllers.probeRule" -}}
- apiGroups: [""]
  apiVersions: ["*"]
  resources: [events]
  resourceNames: [{{ . }}-probe]
  operations: [CREATE]
{{- end }}

{{- define "volume-controllers.isProbe" -}}
(request.resource.resource == 'events' && request.?name.orValue('') == '{{ . }}-probe')
{{- end }}

{{/* Takes root and controller. The resource rules that cover its built-in counterpart's writes. */}}
{{- define "volume-controllers.builtInRules" -}}
{{- range $resource, $write := include "volume-controllers.builtInWrites" . | fromJson }}
{{- $parts := splitList "." $resource }}
- apiGroups: [{{ rest $parts | join "." | quote }}]
  apiVersions: ["*"]
  resources: [{{ first $parts }}]
  operations: {{ toJson $write.operations }}
{{- end }}
{{- end }}

{{/* Takes root and controller. The variables that files/interlock.yaml uses. */}}
{{- define "volume-controllers.builtInVariables" -}}
{{- $users := include "volume-controllers.builtInUsers" . -}}
- name: resource
  expression: "request.resource.resource + (request.?subResource.orValue('') == '' ? '' : '/' + request.subResource)"
- name: isBuiltIn
  expression: {{ printf "request.userInfo.username in %s" $users | quote }}
- name: isAccount
  expression: request.userInfo.username == '{{ fromJsonArray $users | last }}'
- name: changedFinalizers
  expression: >-
    object.metadata.?finalizers.orValue([]).filter(f, !(f in oldObject.metadata.?finalizers.orValue([]))) +
    oldObject.metadata.?finalizers.orValue([]).filter(f, !(f in object.metadata.?finalizers.orValue([])))
{{- end }}

{{/* Takes root, controller, and when: the CEL condition under which its built-in counterpart's writes are refused. */}}
{{- define "volume-controllers.builtInRefusals" -}}
{{- range $resource, $write := include "volume-controllers.builtInWrites" . | fromJson }}
{{- $whose := $write.always | default false | ternary "" "variables.isAccount || " }}
- expression: {{ printf "!(%s && variables.resource == '%s' && (%s(%s)))" $.when (splitList "." $resource | first) $whose $write.field | quote }}
  message: volume-controllers runs {{ $.controller }} in place of kube-controller-manager
  reason: Forbidden
{{- end }}
{{- end }}

{{/* Takes controller and lease, a CEL name. Whether the claim on that Lease shuts it out, as in pkg/kcm/lease.ts. */}}
{{- define "volume-controllers.shutsOut" -}}
{{- $key := printf "'volume-controllers/%s-until'" .controller }}
{{- $until := printf "timestamp(%s.metadata.annotations[%s])" .lease $key -}}
({{ .lease }}.metadata.?annotations[?{{ $key }}].hasValue() && {{ if eq .controller "attach-detach" -}}
({{ .lease }}.spec.?holderIdentity.orValue('') == '' || timestamp({{ .lease }}.spec.acquireTime) <= {{ $until }})
{{- else -}}
timestamp({{ .lease }}.spec.renewTime) <= {{ $until }}
{{- end }})
{{- end }}

{{/* Not empty if this release shuts built-in controllers out by a claim. */}}
{{- define "volume-controllers.takesOver" -}}
{{ if and .Values.takeover.enabled (not .Values.dryRun.enabled) (include "volume-controllers.replacing" .) }}true{{ end }}
{{- end }}

{{/* The right to claim. It goes in a ClusterRole, because some providers allow no Role in kube-system. */}}
{{- define "volume-controllers.claimRule" -}}
apiGroups: [coordination.k8s.io]
resources: [leases]
resourceNames: [kube-controller-manager]
verbs: [get, patch]
{{- end }}
