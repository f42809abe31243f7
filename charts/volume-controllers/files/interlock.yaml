# How templates/interlock.yaml knows a write of each built-in controller.
#
# account:    its ServiceAccount in kube-system, under --use-service-account-credentials.
# events:     the component that its events name.
# writes:     by resource.group, the operations that it performs. Its account is refused all of them. Without that flag
#             all of kube-controller-manager's controllers share one user, who is refused only where `field` holds.
#             With `always`, the field decides for the account too.
attach-detach:
  account: attachdetach-controller
  events: attachdetach-controller
  writes:
    volumeattachments.storage.k8s.io:
      operations: [CREATE, DELETE]
      # Deleting an attachment again changes nothing, and must pass: after a refused detach, the controller no longer
      # waits for that attachment to go before it asks for the next. The garbage collector deletes only what has an owner.
      always: true
      field: >-
        request.operation == 'CREATE' || (!has(oldObject.metadata.deletionTimestamp) &&
        (variables.isAccount || !has(oldObject.metadata.ownerReferences)))
    nodes/status:
      operations: [UPDATE]
      # A patch that only reorders the list must pass, or the controller repeats it without end.
      always: true
      field: >-
        !sets.equivalent(object.?status.?volumesAttached.orValue([]).map(v, v.name),
        oldObject.?status.?volumesAttached.orValue([]).map(v, v.name))
pv-binder:
  account: persistent-volume-binder
  events: persistentvolume-controller
  writes:
    persistentvolumes:
      operations: [CREATE, UPDATE, DELETE]
      field: >-
        request.operation == 'CREATE' || (request.operation == 'DELETE' ? !has(oldObject.metadata.ownerReferences) :
        object.spec.?claimRef != oldObject.spec.?claimRef ||
        object.metadata.?annotations != oldObject.metadata.?annotations ||
        variables.changedFinalizers.exists(f,
        f in ['kubernetes.io/pv-controller', 'external-provisioner.volume.kubernetes.io/finalizer']))
    persistentvolumes/status:
      operations: [UPDATE]
      field: "true"
    persistentvolumeclaims:
      operations: [UPDATE]
      field: object.spec != oldObject.spec || object.metadata.?annotations != oldObject.metadata.?annotations
    persistentvolumeclaims/status:
      operations: [UPDATE]
      field: >-
        object.status.?phase != oldObject.status.?phase || object.status.?accessModes != oldObject.status.?accessModes
    pods:
      # It deletes a recycler only after it has tried to create it, so refusing that is enough.
      operations: [CREATE]
      field: object.metadata.name.startsWith('recycler-for-') && !has(object.metadata.ownerReferences)
expand:
  account: expand-controller
  events: volume_expand
  writes:
    persistentvolumes:
      operations: [UPDATE]
      field: object.spec.?capacity != oldObject.spec.?capacity
    persistentvolumeclaims/status:
      operations: [UPDATE]
      field: >-
        object.metadata.?annotations[?'volume.kubernetes.io/storage-resizer'] !=
        oldObject.metadata.?annotations[?'volume.kubernetes.io/storage-resizer'] ||
        object.status.?allocatedResourceStatuses != oldObject.status.?allocatedResourceStatuses
pvc-protection:
  account: pvc-protection-controller
  writes:
    persistentvolumeclaims:
      operations: [UPDATE]
      field: "'kubernetes.io/pvc-protection' in variables.changedFinalizers"
    persistentvolumeclaims/status:
      operations: [UPDATE]
      field: >-
        object.status.?conditions.orValue([]).filter(c, c.type == 'Unused') !=
        oldObject.status.?conditions.orValue([]).filter(c, c.type == 'Unused')
pv-protection:
  account: pv-protection-controller
  writes:
    persistentvolumes:
      operations: [UPDATE]
      field: "'kubernetes.io/pv-protection' in variables.changedFinalizers"
vac-protection:
  account: volumeattributesclass-protection-controller
  writes:
    volumeattributesclasses.storage.k8s.io:
      operations: [UPDATE]
      field: "'kubernetes.io/vac-protection' in variables.changedFinalizers"
ephemeral-volume:
  account: ephemeral-volume-controller
  writes:
    persistentvolumeclaims:
      operations: [CREATE]
      field: object.metadata.?ownerReferences.orValue([]).exists(o, o.kind == 'Pod')
