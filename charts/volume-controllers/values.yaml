# Do not set this. The chart refuses values that lack it, which `helm upgrade --reuse-values` took from an older chart.
valuesVersion: 2

image:
  # No image is published: build the Dockerfile and name your copy here.
  repository: volume-controllers
  # Defaults to the chart's appVersion. Quote one such as "1.10".
  tag: ""
  # Such as sha256:..., which then decides instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# add-on:  on any cluster, beside the built-in controllers. None that replaces one of them runs, whatever it says below.
# replace: those that are enabled below, which by default replace three of kube-controller-manager's.
# both:    all that the other two modes run.
# A controller that is `auto` below runs in add-on and both. `findings` also runs if the alerts or the dashboard are on.
mode: replace

# Each enabled controller gets its own Deployment, ServiceAccount and Lease. Each also takes `replicas` and
# `resources`, which are laid over the shared ones below, `extraArgs`, `extraVolumes`, `extraVolumeMounts` and
# `extraContainers`, which follow the shared ones, and `nodeSelector`, `affinity`, `tolerations`,
# `topologySpreadConstraints` and `priorityClassName`, which replace them.
controllers:
  # Written by `npm run generate` from controllers/*/registration.ts.
  # Attaches volumes to the nodes of their pods, and detaches them.
  attach-detach:
    enabled: true
    # How long an unwanted volume stays on a NotReady node that may have it mounted, or `never`. A duration applies to
    # every driver, even one whose detach leaves the node writing. If empty, it is 6m for the drivers whose detach is
    # known to cut the node off, and the other volumes wait until the node is fenced; see docs/safety.md.
    forceDetachTimeout: ""
    # Passed as --unhealthy-node-threshold if set: a share of the nodes such as 0.55, or `off`.
    unhealthyNodeThreshold: ""
  # Binds claims to volumes, and releases and recycles volumes.
  pv-binder:
    enabled: true
    # Where the binder may create and delete the pods that scrub volumes with the Recycle policy: `default`, unless a
    # recycler template says otherwise. Creating pods is a strong right, so make this [] if no volume uses Recycle.
    recyclerNamespaces: ["default"]
  # Hands a claim that asks for more space to its driver's resizer.
  expand:
    enabled: true
  # Keeps a deleted claim until no pod uses it. Enable it only if kube-controller-manager's is off.
  pvc-protection:
    enabled: false
  # Keeps a deleted volume until it is no longer bound. Enable it only if kube-controller-manager's is off.
  pv-protection:
    enabled: false
  # Keeps a deleted VolumeAttributesClass until nothing names it. Enable it only if kube-controller-manager's is off.
  vac-protection:
    enabled: false
  # Makes the claims of generic ephemeral volumes. Enable it only if kube-controller-manager's is off.
  ephemeral-volume:
    enabled: false
  # Exports doctor's findings and the cluster's storage as metrics, and changes nothing.
  findings:
    enabled: auto
  # Grows a StatefulSet's claims to the size that its manifest or annotation asks for.
  statefulset-claims:
    enabled: auto
  # Grows a claim that has a `grow-limit` before its volume is full.
  autogrow:
    enabled: auto
    # How often to read how full the volumes are. If empty, 1m.
    usageInterval: ""
    # The PEM certificates of the authorities that sign the kubelets' serving certificates, if the cluster's own does
    # not. Give it with --set-file; see docs/guides/grow-a-full-volume.md.
    kubeletCertificateAuthority: ""
    # Read usage from this Prometheus, and not from the kubelets.
    prometheusUrl: ""
    # Where that Prometheus holds several clusters, the label matchers of this one, such as cluster="prod".
    prometheusSelector: ""

# Run all enabled controllers in one Deployment, with one ServiceAccount and shared caches.
allInOne: false

growthPolicies:
  # With statefulset-claims or autogrow, where the server has MutatingAdmissionPolicy: let a StatefulSet's manifest
  # have a larger template, and a grown claim's its old size. Read docs/guides/grow-a-statefulset.md before you turn it off.
  enabled: true
  # Make a new replica's claim at the larger size, instead of growing it once it is Bound. For that, API servers read
  # StatefulSets, and two faults of Kubernetes apply: read docs/guides/grow-a-statefulset.md before you turn it on.
  newClaims: false

interlock:
  # Admission policies that refuse kube-controller-manager the writes of the enabled controllers.
  enabled: true
  # Its user names, if it runs as neither its own ServiceAccounts nor system:kube-controller-manager.
  extraUsers: []

takeover:
  # Install while the built-in controllers are still on, and shut them out for as long as our pods are ready.
  # kube-controller-manager restarts once when that ends; see docs/takeover.md.
  enabled: false

failover:
  # Adds --enable-failover to attach-detach's process, with the right to delete pods.
  enabled: false

dryRun:
  # Log what would be done, beside a live kube-controller-manager. One replica, no Lease, read-only RBAC.
  enabled: false
  # How long an action may stay outstanding before it counts as a divergence.
  gracePeriod: 1m

preflight:
  # Stop an install or upgrade if kube-controller-manager still runs one of the enabled controllers, if another
  # installation does, or if a takeover would be unsafe.
  enabled: true

tests:
  # The objects of `helm test`. `auto` leaves them out of `helm template`.
  enabled: auto

serviceAccount:
  create: true
  # One account for all controllers, in place of one each. Needed if `create` is false.
  name: ""
  annotations: {}
  labels: {}
  # automountServiceAccountToken: false

rbac:
  create: true
  # Users that get the controllers' rights and priority too, for a process outside the chart such as a static pod.
  extraUsers: []

flowSchema:
  # Gives the controllers the same API priority as kube-controller-manager.
  enabled: true

# These two keep the controllers working while the pod network or the `kubernetes` Service is down. On the host's
# network, the controllers listen on consecutive ports from metrics.port, and each replica needs a node of its own.
hostNetwork: false
apiServer:
  # A name or address that the server's certificate lists.
  host: ""
  port: 6443
dnsPolicy: ""
dnsConfig: {}

replicas: 2
# Enough for about 9,000 volumes; see docs/performance.md. The heap is sized from the memory limit.
resources:
  requests:
    cpu: 20m
    memory: 128Mi
  limits:
    memory: 1Gi

log:
  level: info
  format: json
# More flags of `volume-controllers run`; see docs/flags.md.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []

# Each takes `enabled`, and a probe's timings and thresholds.
startupProbe: {}
livenessProbe: {}
readinessProbe: {}

commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}

# The image runs as user 65532. No user is named here, so that OpenShift can choose its own.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

# This default applies only to a Deployment that replaces a built-in controller: managed clusters reserve the class.
priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
# How long a pod stays on a node that is unreachable or not ready, unless `tolerations` covers that.
deadNodeTolerationSeconds: 5
# Keeps a controller's replicas on different nodes, as long as there are enough that can take them.
spreadByHost: true
# A constraint without a labelSelector gets that of its Deployment.
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway

podDisruptionBudget:
  # Made for each Deployment that has more than one replica.
  enabled: true
  maxUnavailable: 1
  # If set, it is used instead.
  # minAvailable: 1

metrics:
  # Serves /metrics, /healthz and /readyz.
  port: 8080
  # The `job` label that the ServiceMonitor sets, and that the alerts and the dashboard select. Defaults to the
  # name of the Service.
  job: ""
  tls:
    # Serve over TLS, and give /metrics only to callers whom RBAC allows to get that URL.
    enabled: false
    # A Secret with tls.crt and tls.key, and for the ServiceMonitor ca.crt.
    secretName: ""
  service:
    annotations: {}
  serviceMonitor:
    enabled: false
    # Defaults to the release's.
    namespace: ""
    labels: {}
    annotations: {}
    interval: 30s
    scrapeTimeout: ""
    relabelings: []
    metricRelabelings: []
    # With metrics.tls. Defaults to the Secret's ca.crt and the name <Service>.<namespace>.svc.
    tlsConfig: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # How long a volume or claim may wait before it is called stuck.
    stuckAfterSeconds: 600
    # Where your copy of docs/runbook.md is published. Each alert links to its own heading.
    runbookUrl: docs/runbook.md
  dashboard:
    # A ConfigMap for Grafana's dashboard sidecar.
    enabled: false
    # Defaults to the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

networkPolicy:
  enabled: false
  # The peers that may read the metrics. Empty allows all.
  metricsFrom: []
  # Where the pods may connect. A policy sees the API server's own port, not that of its Service.
  apiServerPorts: [443, 6443]
  apiServerTo: []
  # Where autogrow reads usage. With no ports: the kubelets' 10250, or with prometheusUrl its port and 9090.
  usagePorts: []
  usageTo: []
