# The specs of the MutatingAdmissionPolicies that templates/growth-policies.yaml renders. `for` names the controllers
# that need each. A policy only puts sizes back or raises them, so the API server still refuses every other change.

# Mutation runs before the check for immutable fields. A template that has grown gets its stored size back, and the
# larger one goes to claim-sizes. applied-sizes repeats the entries that came from a manifest, which a later one replaces.
larger-template:
  for: [statefulset-claims]
  rule: { apiGroups: [apps], resources: [statefulsets], operations: [UPDATE] }
  matchConditions:
    - name: has-templates
      expression: >-
        has(object.spec.volumeClaimTemplates) && has(oldObject.spec.volumeClaimTemplates) &&
        size(object.spec.volumeClaimTemplates) == size(oldObject.spec.volumeClaimTemplates)
    - name: changes-them-or-has-grown
      expression: >-
        object.spec.volumeClaimTemplates != oldObject.spec.volumeClaimTemplates ||
        object.metadata.?annotations[?'volume-controllers/applied-sizes'].hasValue()
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: stored
      expression: oldObject.spec.volumeClaimTemplates.map(t, t.spec.resources.requests.storage)
    - name: asked
      expression: object.spec.volumeClaimTemplates.map(t, t.spec.resources.requests.storage)
    - name: names
      expression: object.spec.volumeClaimTemplates.map(t, t.metadata.name)
    # The indexes of the templates that have grown.
    - name: grown
      expression: variables.asked.transformList(i, s, quantity(s).isGreaterThan(quantity(variables.stored[i])), i)

    # Most updates, such as a scale, carry the stored templates and say nothing of sizes. An apply of a whole manifest does.
    - name: lastApplied
      expression: variables.annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: isClientSideApply
      expression: >-
        variables.lastApplied.contains('"volumeClaimTemplates"') && variables.lastApplied !=
        oldObject.metadata.?annotations[?'kubectl.kubernetes.io/last-applied-configuration'].orValue('')
    - name: appliedFields
      expression: >-
        object.metadata.?managedFields.orValue([]).filter(m, m.operation == 'Apply' && has(m.fieldsV1) &&
        m.manager == request.?options.?fieldManager.orValue('')).map(m, m.fieldsV1)
    - name: isApply
      expression: >-
        variables.isClientSideApply ||
        variables.appliedFields.exists(f, f[?'f:spec'][?'f:volumeClaimTemplates'].hasValue())
    - name: appliesTheAnnotation
      expression: >-
        (variables.isClientSideApply && variables.lastApplied.contains('"volume-controllers/claim-sizes"')) ||
        variables.appliedFields.exists(f, f[?'f:metadata'][?'f:annotations'][?'f:volume-controllers/claim-sizes'].hasValue())

    - name: applied
      expression: >-
        variables.appliesTheAnnotation ? [] :
        variables.annotations[?'volume-controllers/applied-sizes'].orValue('').split(',')
    # The entries of claim-sizes, less those of an earlier manifest. That is how a rollback takes a typo back.
    - name: standing
      expression: >-
        variables.annotations[?'volume-controllers/claim-sizes'].orValue('').split(',').map(e, e.trim()).filter(e, e != '' &&
        !(e in variables.applied && (variables.isApply || variables.grown.exists(i, e.startsWith(variables.names[i] + '=')))))
    # A larger size that someone wrote in the annotation stays.
    - name: added
      expression: >-
        variables.grown.filter(i, !variables.standing.map(e, e.split('=').map(part, part.trim())).exists(e,
        size(e) == 2 && e[0] == variables.names[i] && isQuantity(e[1]) &&
        !quantity(e[1]).isLessThan(quantity(variables.asked[i])))).map(i, variables.names[i] + '=' + variables.asked[i])
    - name: kept
      expression: variables.standing.filter(e, !variables.added.exists(a, a.startsWith(e.split('=')[0].trim() + '=')))
    - name: wanted
      expression: >-
        {'claim-sizes': (variables.kept + variables.added).join(','),
        'applied-sizes': (variables.kept.filter(e, e in variables.applied) + variables.added).join(',')}
  patch: >-
    variables.grown.map(i, JSONPatch{op: 'replace',
    path: '/spec/volumeClaimTemplates/' + string(i) + '/spec/resources/requests/storage', value: variables.stored[i]}) +
    (size(variables.grown) == 0 && !('volume-controllers/applied-sizes' in variables.annotations) ? [] :
    (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
    ['claim-sizes', 'applied-sizes'].map(key, JSONPatch{op: 'add',
    path: '/metadata/annotations/volume-controllers~1' + key, value: variables.wanted[key]}) +
    ['claim-sizes', 'applied-sizes'].filter(key, variables.wanted[key] == '').map(key, JSONPatch{op: 'remove',
    path: '/metadata/annotations/volume-controllers~1' + key}))

# Makes a new replica's claim at the larger size. A policy reads only one other kind, so this one reads the set, and
# leaves the size in an annotation for the next, which reads the class's limit.
# No policy with a paramKind may be on by default. Once its binding has been removed, as by an uninstall, an API server
# stops following that kind until it restarts, and would make claims at a size that has since been taken back.
new-claim:
  for: [statefulset-claims]
  rule: { apiGroups: [""], resources: [persistentvolumeclaims], operations: [CREATE] }
  paramKind: { apiVersion: apps/v1, kind: StatefulSet }
  matchConditions:
    - name: set-asks-for-sizes
      expression: params.metadata.?annotations[?'volume-controllers/claim-sizes'].hasValue()
    # A name can fit two sets. A claim that the labels do not settle is left to the controller.
    - name: labelled-as-the-sets
      expression: >-
        has(params.spec.selector.matchLabels) && has(object.metadata.labels) && params.spec.selector.matchLabels.all(key,
        key in object.metadata.labels && object.metadata.labels[key] == params.spec.selector.matchLabels[key])
    - name: numbered
      expression: object.metadata.name.matches('-(0|[1-9][0-9]*)$')
  variables:
    - name: request
      expression: quantity(object.spec.resources.requests.storage)
    # Someone who makes a claim of another size, for a restore say, gets that size.
    - name: templates
      expression: >-
        params.spec.?volumeClaimTemplates.orValue([]).filter(t,
        t.metadata.name + '-' + params.metadata.name == object.metadata.name.substring(0, object.metadata.name.lastIndexOf('-')) &&
        quantity(t.spec.resources.requests.storage).compareTo(variables.request) == 0).map(t, t.metadata.name)
    - name: entries
      expression: >-
        params.metadata.annotations['volume-controllers/claim-sizes'].split(',').map(e, e.split('=').map(part, part.trim()))
        .filter(e, e[0] in variables.templates)
    - name: isLarger
      expression: >-
        size(variables.entries) == 1 && size(variables.entries[0]) == 2 && isQuantity(variables.entries[0][1]) &&
        quantity(variables.entries[0][1]).isGreaterThan(variables.request)
  patch: >-
    !variables.isLarger ? [] : object.spec.?storageClassName.orValue('') == '' ?
    [JSONPatch{op: 'replace', path: '/spec/resources/requests/storage', value: variables.entries[0][1]}] :
    (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
    [JSONPatch{op: 'add', path: '/metadata/annotations/volume-controllers~1wanted-size', value: variables.entries[0][1]}]

# Policies run in no set order. This one runs again after the one above, but only if its conditions held the first time,
# so they must not ask for the annotation.
new-claim-limit:
  for: [statefulset-claims]
  rule: { apiGroups: [""], resources: [persistentvolumeclaims], operations: [CREATE] }
  paramKind: { apiVersion: storage.k8s.io/v1, kind: StorageClass }
  reinvocationPolicy: IfNeeded
  matchConditions:
    - name: of-this-class
      expression: object.spec.?storageClassName.orValue('') == params.metadata.name
    - name: numbered
      expression: has(object.metadata.labels) && object.metadata.name.matches('-[0-9]+$')
  variables:
    - name: wanted
      expression: object.metadata.?annotations[?'volume-controllers/wanted-size'].orValue('')
    - name: limit
      expression: params.metadata.?annotations[?'volume-controllers/grow-limit'].orValue(variables.wanted).trim()
    - name: allowed
      expression: >-
        !isQuantity(variables.limit) || !isQuantity(variables.wanted) ? '0' :
        quantity(variables.limit).isLessThan(quantity(variables.wanted)) ? variables.limit : variables.wanted
  patch: >-
    variables.wanted == '' ? [] : [JSONPatch{op: 'remove', path: '/metadata/annotations/volume-controllers~1wanted-size'}] +
    (quantity(variables.allowed).isGreaterThan(quantity(object.spec.resources.requests.storage)) ?
    [JSONPatch{op: 'replace', path: '/spec/resources/requests/storage', value: variables.allowed}] : [])

# The manifest of a claim that we have grown is out of date, and the API server would refuse it as a shrink.
grown-claim:
  for: [statefulset-claims, autogrow]
  rule: { apiGroups: [""], resources: [persistentvolumeclaims], operations: [UPDATE] }
  matchConditions:
    - name: we-grew-it
      expression: oldObject.metadata.?annotations[?'volume-controllers/grown-from'].hasValue()
    - name: asks-for-less
      expression: quantity(object.spec.resources.requests.storage).isLessThan(quantity(oldObject.spec.resources.requests.storage))
    - name: a-size-that-it-has-had
      expression: >-
        !quantity(object.spec.resources.requests.storage)
        .isLessThan(quantity(oldObject.metadata.annotations['volume-controllers/grown-from']))
    # Above the capacity, a request that was not met may be lowered, which is how a mistake is taken back.
    - name: would-be-refused
      expression: "!quantity(object.spec.resources.requests.storage).isGreaterThan(quantity(oldObject.status.capacity.storage))"
  # An update that replaces the whole object lacks the annotation, which the next such update needs.
  patch: >-
    [JSONPatch{op: 'replace', path: '/spec/resources/requests/storage', value: oldObject.spec.resources.requests.storage}] +
    (has(object.metadata.annotations) ? [] : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {}}]) +
    [JSONPatch{op: 'add', path: '/metadata/annotations/volume-controllers~1grown-from',
    value: oldObject.metadata.annotations['volume-controllers/grown-from']}]
