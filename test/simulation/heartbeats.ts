import * as o from './objects.ts';

const RENEW_EVERY_MS = 10_000;
const LEASE_SECONDS = 40;
const NAMESPACE = 'kube-node-lease';

const leaseKeyOf = (nodeName) => `${NAMESPACE}/${nodeName}`;

export function renewLease({ api, world }, name) {
  const renewTime = new Date(world.clockOf(name)).toISOString().replace('Z', '000Z');
  const spec = { holderIdentity: name, leaseDurationSeconds: LEASE_SECONDS, renewTime };
  if (api.get('leases', leaseKeyOf(name))) api.patch('leases', leaseKeyOf(name), { spec });
  else api.create('leases', { metadata: { name, namespace: NAMESPACE }, spec });
}

/** Whether the node's kubelet renewed its Lease so shortly before `time` that the next renewal was not yet overdue. */
export function wasRenewing({ api }, nodeName, time) {
  const isRecent = ({ at }) => at < time - 1000 && at > time - RENEW_EVERY_MS;
  return api.history('leases', leaseKeyOf(nodeName)).some(isRecent);
}

/** The kubelet reports Ready=False, as when its runtime is down. It still unmounts, and still renews its Lease. */
export function fallSick(sim, name) {
  sim.world.machines.get(name).alive = true;
  renewLease(sim, name);
  sim.world.setReady(name, 'False');
}

/** Each live kubelet renews its Lease. The node lifecycle controller marks a node Unknown once that has stopped. */
export function startHeartbeats(sim) {
  const { api, world, scheduler } = sim;
  for (const [name, { alive }] of world.machines) {
    const node = api.get('nodes', name);
    if (!node) continue;
    const silentMs = scheduler.now() - api.history('leases', leaseKeyOf(name)).at(-1)?.at;
    if (alive) renewLease(sim, name);
    else if (o.readyStatusOf(node) === 'False' && silentMs > LEASE_SECONDS * 1000) world.setReady(name, 'Unknown');
  }
  scheduler.after(RENEW_EVERY_MS, () => startHeartbeats(sim));
}
