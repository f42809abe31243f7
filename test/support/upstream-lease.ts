export const UPSTREAM_LEASE = {
  kind: 'Lease',
  metadata: { namespace: 'kube-system', name: 'kube-controller-manager' },
};

const PATH = '/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager';
const now = () => new Date().toISOString().replace('Z', '000Z');

/** Plays the election of a kube-controller-manager that restarts at once when a renewal is refused. */
export async function holdUpstreamLease(api) {
  await api.create({
    ...UPSTREAM_LEASE,
    spec: { holderIdentity: 'control-plane', leaseDurationSeconds: 15, acquireTime: now(), renewTime: now() },
  });
  const write = (spec) =>
    api.json('PATCH', `${PATH}?fieldManager=${holder.manager}`, { spec }, 'application/merge-patch+json');
  async function renew() {
    const time = now();
    await write({ renewTime: time }).catch(async (error) => {
      if (error.status !== 403) throw error;
      await write({ acquireTime: time, renewTime: time });
      holder.restarts++;
    });
  }
  // A test may have deleted the Lease, or stopped the API server.
  const timer = setInterval(() => renew().catch(() => undefined), 500);
  const holder = { manager: 'kube-controller-manager', restarts: 0, stop: () => clearInterval(timer) };
  return holder;
}
