import { UPSTREAM_VOLUME_CONTROLLERS } from '../../support/cluster.ts';

/** kube-controller-manager with a ServiceAccount for each controller, as a takeover meets it under kubeadm. */
export const runUpstreamWithAccounts = (cluster) =>
  cluster.runUpstream(
    [...UPSTREAM_VOLUME_CONTROLLERS, 'pv-protection', 'pvc-protection'],
    ['--use-service-account-credentials', '--kube-api-qps=50', '--pvclaimbinder-sync-period=1s'],
  );
