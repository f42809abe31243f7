# Written by `npm run generate` from controllers/*/registration.ts.
attach-detach:
  twin: persistentvolume-attach-detach-controller
  portOffset: 0
  rights:
    pods: [list, watch]
    persistentvolumeclaims: [list, watch]
    persistentvolumes: [list, watch, get, patch]
    nodes: [list, watch, get]
    nodes/status: [patch]
    volumeattachments.storage.k8s.io: [list, watch, get, create, patch, delete]
    csidrivers.storage.k8s.io: [list, watch]
    storageclasses.storage.k8s.io: [list, watch, get]
    events: [create, patch]
  args:
    forceDetachTimeout: {flag: force-detach-timeout, except: {never: '--disable-force-detach-on-timeout'}}
    unhealthyNodeThreshold: {flag: unhealthy-node-threshold, except: {'false': '--unhealthy-node-threshold=off'}}
failover:
  companion:
    host: attach-detach
    flag: enable-failover
  rights:
    pods: [get, delete]
    pods/status: [patch]
  roles:
    node-leases: {namespace: kube-node-lease, rights: {leases.coordination.k8s.io: [get, list, watch]}}
pv-binder:
  twin: persistentvolume-binder-controller
  portOffset: 1
  rights:
    persistentvolumes: [list, watch, get, patch]
    persistentvolumes/status: [patch]
    persistentvolumeclaims: [list, watch, get, patch]
    persistentvolumeclaims/status: [patch]
    storageclasses.storage.k8s.io: [list, watch]
    pods: [list, watch]
    events: [create, patch]
  roles:
    recycler: {namespacesFrom: recyclerNamespaces, rights: {pods: [get, create, delete]}}
  args:
    recyclerNamespaces: {}
expand:
  twin: persistentvolume-expander-controller
  portOffset: 2
  rights:
    persistentvolumeclaims: [list, watch, get]
    persistentvolumeclaims/status: [patch]
    persistentvolumes: [list, watch]
    events: [create, patch]
pvc-protection:
  twin: persistentvolumeclaim-protection-controller
  portOffset: 3
  rights:
    persistentvolumeclaims: [list, watch, get, patch]
    persistentvolumeclaims/status: [patch]
    pods: [list, watch]
    events: [create, patch]
pv-protection:
  twin: persistentvolume-protection-controller
  portOffset: 4
  rights:
    persistentvolumes: [list, watch, get, patch]
    events: [create, patch]
vac-protection:
  twin: volumeattributesclass-protection-controller
  portOffset: 5
  rights:
    volumeattributesclasses.storage.k8s.io: [list, watch, get, patch]
    persistentvolumes: [list, watch]
    persistentvolumeclaims: [list, watch]
    events: [create, patch]
ephemeral-volume:
  twin: ephemeral-volume-controller
  portOffset: 6
  rights:
    pods: [list, watch, get]
    pods/finalizers: [update]
    persistentvolumeclaims: [list, watch, get, create]
    events: [create, patch]
findings:
  portOffset: 7
  rights:
    pods: [list, watch]
    persistentvolumeclaims: [list, watch]
    persistentvolumes: [list, watch]
    nodes: [list, watch]
    events: [list, watch, create, patch]
    volumeattachments.storage.k8s.io: [list, watch]
    csidrivers.storage.k8s.io: [list, watch]
    csinodes.storage.k8s.io: [list, watch]
    csistoragecapacities.storage.k8s.io: [list, watch]
    storageclasses.storage.k8s.io: [list, watch]
    volumeattributesclasses.storage.k8s.io: [list, watch]
    volumesnapshots.snapshot.storage.k8s.io: [list, watch]
    statefulsets.apps: [list, watch]
    deployments.apps: [list, watch]
    jobs.batch: [list, watch]
statefulset-claims:
  portOffset: 8
  rights:
    statefulsets.apps: [list, watch, get]
    persistentvolumeclaims: [list, watch, get, patch]
    storageclasses.storage.k8s.io: [list, watch, get]
    events: [create, patch]
autogrow:
  portOffset: 9
  rights:
    persistentvolumeclaims: [list, watch, get, patch]
    persistentvolumes: [list, watch]
    storageclasses.storage.k8s.io: [list, watch]
    pods: [list, watch]
    nodes: [list, watch]
    nodes/stats: [get]
    events: [create, patch]
  args:
    usageInterval: {flag: usage-interval}
    kubeletCertificateAuthority: {flag: kubelet-certificate-authority, asFile: true}
    prometheusUrl: {flag: prometheus-url}
    prometheusSelector: {flag: prometheus-selector}
