# The flags that --help lists for each command, with their defaults. null stands for none.
run:
  controllers: attach-detach,pv-binder,expand
  metrics-bind-address: ':8080'
  log-level: info
  log-format: json
  backoff-initial: 500ms
  backoff-max: 2m2s
  dry-run: 'false'
  dry-run-grace-period: 1m
  kubeconfig: null
  context: null
  kube-api-qps: '200'
  kube-api-burst: '300'
  leader-elect: 'true'
  leader-elect-lease-duration: 15s
  leader-elect-renew-deadline: 10s
  leader-elect-retry-period: 2s
  leader-elect-resource-namespace: null
  force-detach-timeout: null # 6m until 0.2.0; see CHANGELOG.md
  disable-force-detach-on-timeout: 'false'
  enable-dynamic-provisioning: 'true'
  pv-recycler-pod-template-filepath-nfs: null
  pv-recycler-pod-template-filepath-hostpath: null
  pv-recycler-minimum-timeout-nfs: '300'
  pv-recycler-increment-timeout-nfs: '30'
  pv-recycler-minimum-timeout-hostpath: '60'
  pv-recycler-timeout-increment-hostpath: '30'
  csi-address: null
  timeout: null
  retry-interval-start: null
  retry-interval-max: null
  worker-threads: '10'
  default-fstype: null
  reconcile-sync: 1m
  max-entries: '0'
  workers: '10'
  handle-volume-inuse-error: 'true'
  extra-modify-metadata: 'false'
  metrics-path: /metrics
  node-name: null
  root-dir: null
  enable-controller-attach-detach: 'true'
  leader-election: null
  leader-election-namespace: null
  leader-election-lease-duration: null
  leader-election-renew-deadline: null
  leader-election-retry-period: null
  http-endpoint: null
  metrics-address: null
  logging-format: null
explain:
  namespace: null
  output: text
  kubeconfig: null
  context: null
  kube-api-qps: '200'
  kube-api-burst: '300'
  force-detach-timeout: null # 6m until 0.2.0; see CHANGELOG.md
  disable-force-detach-on-timeout: 'false'
doctor:
  output: text
  kubeconfig: null
  context: null
  kube-api-qps: '200'
  kube-api-burst: '300'
  force-detach-timeout: null # 6m until 0.2.0; see CHANGELOG.md
  disable-force-detach-on-timeout: 'false'
preflight:
  controllers: attach-detach,pv-binder,expand
  probe-namespace: null
  probe-timeout: 5s
  kubeconfig: null
  context: null
  kube-api-qps: '200'
  kube-api-burst: '300'
sandbox:
  once: 'false'
  storage: folder
