{{- /*
The built-in binder releases a volume as soon as its claim is gone. This policy refuses that until the deadline that our
binder has stored on the volume, so it must outlive the release. It needs no process of ours: the API server stamps
lastPhaseTransitionTime before admission, and the built-in binder tries again every 15 s.
It lets pass every volume whose wait has not begun, and whatever it cannot evaluate.
*/}}
{{- if and .Values.interlock.enabled (include "volume-controllers.enabled" . | splitList "," | has "pv-binder") (not .Values.dryRun.enabled) }}
{{- $name := "volume-controllers-keep-deleted" }}
{{- $metadata := include "volume-controllers.outlivingMetadata" (dict "root" $ "name" $name) }}
{{- /* It names no release, so one that another has left serves this one as it is. */}}
{{- if not (include "volume-controllers.isLeftByAnother" (dict "root" $ "kind" "ValidatingAdmissionPolicy" "name" $name)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [persistentvolumes/status]
        operations: [UPDATE]
  matchConditions:
    - name: releases
      expression: >-
        object.?status.?phase.orValue('') == 'Released' &&
        !(oldObject.?status.?phase.orValue('') in ['Released', 'Failed'])
    - name: would-lose-data
      expression: >-
        oldObject.spec.?persistentVolumeReclaimPolicy.orValue('Retain') != 'Retain' &&
        !has(oldObject.metadata.deletionTimestamp)
  variables:
    # Where admission refuses our annotations, the binder stores them as JSON in the status.
    - name: json
      expression: oldObject.?status.?message.orValue('').find('^volume-controllers:.*')
    # A deadline that is left from an earlier claim, or came with a backup, does not count.
    - name: deletion
      expression: oldObject.metadata.uid + '/' + oldObject.spec.?claimRef.?uid.orValue('')
    - name: isKept
      expression: >-
        variables.json == '' ?
        oldObject.metadata.?annotations[?'volume-controllers/kept'].orValue('') == variables.deletion :
        variables.json.contains('/kept":"' + variables.deletion + '"')
    - name: until
      expression: >-
        variables.json == '' ? string(oldObject.metadata.annotations[?'volume-controllers/kept-until'].orValue('never')) :
        (variables.json + '/kept-until":"never').find('/kept-until":"[^"]*').split('"')[2]
  validations:
    # The times are compared as text. timestamp() fails on a mistyped deadline, and a failure would let the release pass.
    - expression: >-
        !variables.isKept || (variables.until.matches('^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]+Z$') &&
        string(object.status.lastPhaseTransitionTime) >= variables.until)
      messageExpression: >-
        'volume-controllers keeps this volume (kept-until: ' + variables.until +
        '). Delete the PersistentVolume to give up its data sooner'
      reason: Forbidden
{{- end }}
{{- if not (include "volume-controllers.isLeftByAnother" (dict "root" $ "kind" "ValidatingAdmissionPolicyBinding" "name" $name)) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
