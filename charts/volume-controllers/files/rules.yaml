# What each controller asks of the API server, by resource.group.
# `get` is a live read: before a destructive step, or after a write that met a conflict.
attach-detach:
  pods: [list, watch]
  persistentvolumeclaims: [list, watch]
  persistentvolumes: [list, watch, get, patch]
  nodes: [list, watch, get]
  nodes/status: [patch]
  volumeattachments.storage.k8s.io: [list, watch, get, create, patch, delete]
  csidrivers.storage.k8s.io: [list, watch]
  storageclasses.storage.k8s.io: [list, watch, get]
  events: [create, patch]
pv-binder:
  persistentvolumes: [list, watch, get, patch]
  persistentvolumes/status: [patch]
  persistentvolumeclaims: [list, watch, get, patch]
  persistentvolumeclaims/status: [patch]
  storageclasses.storage.k8s.io: [list, watch]
  pods: [list, watch]
  events: [create, patch]
expand:
  persistentvolumeclaims: [list, watch, get]
  persistentvolumeclaims/status: [patch]
  persistentvolumes: [list, watch]
  events: [create, patch]
pvc-protection:
  persistentvolumeclaims: [list, watch, get, patch]
  persistentvolumeclaims/status: [patch]
  pods: [list, watch]
  events: [create, patch]
pv-protection:
  persistentvolumes: [list, watch, get, patch]
  events: [create, patch]
vac-protection:
  volumeattributesclasses.storage.k8s.io: [list, watch, get, patch]
  persistentvolumes: [list, watch]
  persistentvolumeclaims: [list, watch]
  events: [create, patch]
ephemeral-volume:
  pods: [list, watch, get]
  # The OwnerReferencesPermissionEnforcement admission plugin asks for this, since a claim blocks its pod's deletion.
  pods/finalizers: [update]
  persistentvolumeclaims: [list, watch, get, create]
  events: [create, patch]
