import { findPrograms } from '../../../pkg/sandbox/control-plane/programs.ts';
import { UPSTREAM_VOLUME_CONTROLLERS } from '../../support/cluster.ts';
import { range } from '../../support/wait.ts';

const ONE_USER = 'system:kube-controller-manager';

/** Elected kube-controller-managers that start again whenever they exit, as static pods do. */
export async function superviseUpstream({ api, plane }, { replicas = 1, asOneUser = false, onExit }) {
  const { 'kube-controller-manager': program } = await findPrograms(['kube-controller-manager']);
  await api.create({
    kind: 'ClusterRoleBinding',
    metadata: { name: 'one-user' },
    roleRef: { kind: 'ClusterRole', name: 'cluster-admin' },
    subjects: [{ kind: 'User', name: ONE_USER }],
  });
  const oneUser = plane.writeKubeconfig('one-user', { user: { token: plane.token, as: ONE_USER } });
  const flags = [
    `--kubeconfig=${asOneUser ? oneUser : plane.kubeconfig}`,
    `--use-service-account-credentials=${!asOneUser}`,
    `--controllers=${[...UPSTREAM_VOLUME_CONTROLLERS, 'pv-protection', 'pvc-protection']}`,
    `--flex-volume-plugin-dir=${plane.file('flex')}`,
    ...['--secure-port=0', '--pvclaimbinder-sync-period=1s'],
    ...['--leader-elect-lease-duration=10s', '--leader-elect-renew-deadline=8s', '--leader-elect-retry-period=1s'],
  ];
  let [isOn, exits] = [true, 0];
  for (const index of range(replicas))
    void (async () => {
      while (isOn) {
        await plane.launch(`upstream-${index}`, program, flags).exited;
        exits++;
        if (isOn) await onExit();
      }
    })();
  return { exits: () => exits, end: () => (isOn = false) };
}
