image:
  # No image is published: build the Dockerfile and name your copy here.
  repository: volume-controllers
  # Defaults to the chart's appVersion.
  tag: ""
  # Such as sha256:..., which then decides instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

# Each enabled controller gets its own Deployment, ServiceAccount and Lease. Each also takes `replicas` and
# `resources`, which are laid over the shared ones below, and `extraArgs`, `extraVolumes` and
# `extraVolumeMounts`, which follow the shared ones.
controllers:
  attach-detach:
    enabled: true
    # How long an unwanted volume stays on a NotReady node that may have it mounted, or `never`.
    forceDetachTimeout: 6m
  pv-binder:
    enabled: true
    # Where the binder may create and delete the pods that scrub volumes with the Recycle policy: `default`, unless a
    # recycler template says otherwise. Creating pods is a strong right, so make this [] if no volume uses Recycle.
    recyclerNamespaces: [default]
  expand:
    enabled: true
  # kube-controller-manager normally keeps these four. Enable one only if it is switched off there.
  pvc-protection:
    enabled: false
  pv-protection:
    enabled: false
  vac-protection:
    enabled: false
  ephemeral-volume:
    enabled: false

# Run all enabled controllers in one Deployment, with one ServiceAccount and shared caches.
allInOne: false

dryRun:
  # Log what would be done, beside a live kube-controller-manager. One replica, no Lease, read-only RBAC.
  enabled: false
  # How long an action may stay outstanding before it counts as a divergence.
  gracePeriod: 1m

preflight:
  # Stop an install or upgrade if kube-controller-manager still runs one of the enabled controllers.
  enabled: true

replicas: 2
# Enough for about 15,000 volumes; see docs/performance.md. The heap is sized from the memory limit.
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

commonLabels: {}
commonAnnotations: {}
podLabels: {}
podAnnotations: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

priorityClassName: system-cluster-critical
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - key: node-role.kubernetes.io/control-plane
    operator: Exists
    effect: NoSchedule
  - key: CriticalAddonsOnly
    operator: Exists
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

metrics:
  # Serves /metrics, /healthz and /readyz.
  port: 8080
  # The `job` label that the ServiceMonitor sets, and that the alerts and the dashboard select. Defaults to the
  # name of the Service.
  job: ""
  service:
    annotations: {}
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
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
