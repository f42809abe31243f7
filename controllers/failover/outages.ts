import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { DetachCluster } from '../../pkg/fencing/cluster.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { NODE_LEASES, type NodeLease } from '../../pkg/model/node-lease.ts';
import { mayHaveBeenReady, type Node } from '../../pkg/model/node.ts';
import { pinTime, type Clock, type PinnedTime } from '../../pkg/time/clock.ts';
import type { FailoverView } from './view.ts';

/** A kubelet can change its condition without end. */
const MAX_TRANSITIONS = 16;

interface Watched {
  readonly since: PinnedTime;
  transitions: (number | undefined)[];
  /** Its kubelet has renewed its Lease since the outage began. */
  hasRenewed?: boolean;
}

export const leaseKeyOf = (name: string): string => keyOf({ namespace: NODE_LEASES, name });

/**
 * Times outages from when this leader saw them, on the monotonic clock. A Node's own times start nothing: they may
 * come from a kubelet's slow clock, or from an etcd snapshot of an outage that has long ended.
 */
export function watchOutages(
  clock: Clock,
  { nodes, pods }: DetachCluster,
  leases: CachedClient<NodeLease>,
): Required<Pick<FailoverView, 'outageOf' | 'arrivedAt'>> {
  const termBegan = pinTime(clock);
  const outages = new Map<string, Watched>();
  const renewals = new Map<string, PinnedTime>();
  const arrivals = new Map<string, PinnedTime>();
  const begin = ({ readyChangedAt }: Node): Watched => ({ since: pinTime(clock), transitions: [readyChangedAt] });

  for (const node of nodes.values()) if (!node.ready) outages.set(node.name, begin(node));
  nodes.onChange((node, before, after, skipped) => {
    const { name } = node;
    // A Node whose deletion was only inferred may have been Ready until then, so its failover delay starts again.
    const restarts = mayHaveBeenReady(before, after, skipped) || (!after && !nodes.recentlyDeleted.get(name)?.final);
    if (after?.ready) outages.delete(name);
    else if (restarts) outages.set(name, begin(node));
    const outage = outages.get(name);
    if (outage && after && !outage.transitions.includes(after.readyChangedAt))
      outage.transitions = [...outage.transitions, after.readyChangedAt].slice(-MAX_TRANSITIONS);
    if (after) return;
    for (const each of outages.keys()) if (!nodes.get(each) && !nodes.recentlyDeleted.has(each)) outages.delete(each);
  });
  leases.onChange(({ name }, before, after) => {
    if (!after) return void renewals.delete(name);
    if (before?.renewedAt === after.renewedAt) return;
    renewals.set(name, pinTime(clock));
    const outage = outages.get(name);
    if (outage) outage.hasRenewed = true;
  });
  pods.onChange(({ uid, nodeName }, before, after) => {
    if (before && before.uid !== after?.uid) arrivals.delete(before.uid);
    const isNewHere = after && nodeName && (before?.uid !== uid || before.nodeName !== nodeName);
    if (isNewHere && !nodes.get(nodeName)?.ready) arrivals.set(uid, pinTime(clock));
  });

  /** Ready=False comes from a running kubelet, as in a graceful shutdown. Only its Lease shows when it has stopped. */
  function silentFrom(name: string): number {
    const reportsNotReady = nodes.get(name)?.reportsNotReady;
    if (reportsNotReady && leases.forbidden) return Infinity;
    const lease = reportsNotReady || outages.get(name)?.hasRenewed ? leases.get(leaseKeyOf(name)) : undefined;
    return lease ? (renewals.get(name) ?? termBegan)() + lease.durationMs : 0;
  }

  return {
    arrivedAt: ({ uid }) => arrivals.get(uid)?.(),
    outageOf(name) {
      const outage = outages.get(name);
      const since = outage?.since() ?? Math.max(termBegan(), nodes.recentlyDeleted.get(name)?.at ?? 0);
      return { since, silentFrom: Math.max(since, silentFrom(name)), transitions: outage?.transitions ?? [] };
    },
  };
}
