# A user's values: what only the schema names, and something in every value that is empty or off by default.
image:
  repository: registry.example.com/volume-controllers
  tag: 0.1.0
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
imagePullSecrets: [{ name: registry }]
nameOverride: volumes
fullnameOverride: volumes
controllers:
  attach-detach:
    <<: &own
      enabled: true
      replicas: 3
      resources: { requests: { cpu: 1, ephemeral-storage: 1Gi }, limits: { memory: 2Gi } }
      extraArgs: [--kube-api-qps=50]
      extraVolumes: [{ name: own, emptyDir: {} }]
      extraVolumeMounts: [{ name: own, mountPath: /own }]
    forceDetachTimeout: never
  pv-binder: { <<: *own, recyclerNamespaces: [] }
  expand: *own
  pvc-protection: *own
  pv-protection: *own
  vac-protection: *own
  ephemeral-volume: *own
preflight: { enabled: false }
log: { level: debug, format: text }
extraArgs: [--kube-api-burst=60]
extraEnv: [{ name: ZONE, value: east }, { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }]
extraVolumes: [{ name: shared, emptyDir: {} }]
extraVolumeMounts: [{ name: shared, mountPath: /shared }]
commonLabels: &team { team: storage }
commonAnnotations: *team
podLabels: *team
podAnnotations: *team
podSecurityContext: { fsGroup: 1, supplementalGroups: [2] }
securityContext: { runAsUser: 1, capabilities: { add: [NET_BIND_SERVICE] } }
affinity: { nodeAffinity: {}, podAffinity: {}, podAntiAffinity: {} }
tolerations: [{ key: busy, operator: Equal, value: 'yes', effect: NoExecute, tolerationSeconds: 5 }]
podDisruptionBudget: { maxUnavailable: 50% }
metrics:
  port: 9090
  job: volumes
  service: { annotations: *team }
  serviceMonitor: { enabled: true, labels: *team }
  prometheusRule: { enabled: true, labels: *team, alertLabels: *team }
  dashboard: { enabled: true, namespace: grafana, annotations: *team }
networkPolicy:
  enabled: true
  metricsFrom: [{ namespaceSelector: {}, podSelector: {} }]
  apiServerTo: [{ ipBlock: { cidr: 192.0.2.0/24 } }]
