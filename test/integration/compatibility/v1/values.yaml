# The chart's values and their defaults.
image:
  repository: volume-controllers
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []
nameOverride: ""
fullnameOverride: ""
controllers:
  attach-detach:
    enabled: true
    forceDetachTimeout: 6m
  pv-binder:
    enabled: true
    recyclerNamespaces: [default]
  expand:
    enabled: true
  pvc-protection:
    enabled: false
  pv-protection:
    enabled: false
  vac-protection:
    enabled: false
  ephemeral-volume:
    enabled: false
allInOne: false
dryRun:
  enabled: false
  gracePeriod: 1m
preflight:
  enabled: true
replicas: 2
resources:
  requests:
    cpu: 20m
    memory: 128Mi
  limits:
    memory: 1Gi
log:
  level: info
  format: json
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
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  - topologyKey: topology.kubernetes.io/zone
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
metrics:
  port: 8080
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
    alertLabels: {}
    stuckAfterSeconds: 600
    runbookUrl: docs/runbook.md
  dashboard:
    enabled: false
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}
networkPolicy:
  enabled: false
  metricsFrom: []
  apiServerPorts: [443, 6443]
  apiServerTo: []
