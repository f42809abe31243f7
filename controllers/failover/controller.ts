import type { WatchedKind } from '../../pkg/cache/informer.ts';
import { watchBrake } from '../../pkg/fencing/brake.ts';
import { DETACH_KINDS, detachCluster } from '../../pkg/fencing/cluster.ts';
import { BRAKE_TOPIC, DEFAULT_BRAKE_THRESHOLD, failoverRule } from '../../pkg/model/brake.ts';
import type { DetachOptions } from '../../pkg/model/detach-policy.ts';
import { podsByClaim, podsByNode, volumesByDisk } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { NODE_LEASES, projectNodeLease, type NodeLease } from '../../pkg/model/node-lease.ts';
import { podsOfClaimOn } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { LEASES } from '../../pkg/model/resources.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import { applyFailover, type FailoverTools } from './apply.ts';
import { isOver } from './decide-eligibility.ts';
import { decideFailover, decideFailoverPolicy, type FailoverAction } from './decide.ts';
import { watchOutages } from './outages.ts';
import type { FailoverView } from './view.ts';

const DURATION_BUCKETS = [5, 10, 20, 30, 60, 120, 300, 600, 1200, 3600];

const NodeLeases: WatchedKind<NodeLease> = {
  resource: LEASES,
  namespace: NODE_LEASES,
  project: projectNodeLease,
  mayBeForbidden: true,
};

function start(context: Context, settings: DetachOptions): void {
  const { forceDetachAfterMs = 'by-driver', brakeThreshold = DEFAULT_BRAKE_THRESHOLD } = settings;
  const { clock, metrics } = context;
  const cluster = detachCluster(context);
  const { pods, claims, volumes, nodes, attachments, drivers, classes } = cluster;
  const leases = context.cachedClient(NodeLeases);
  const view: FailoverView = {
    ...cluster,
    ...watchOutages(clock, cluster, leases),
    forceDetachAfterMs,
    failsOver: true,
    failoverBrake: watchBrake(context, nodes, failoverRule(brakeThreshold), () => loop.wake(BRAKE_TOPIC)),
  };
  const count = metrics.counter(
    'volume_controllers_failovers_total',
    'Pods that were cut off from their volumes and removed.',
  );
  const seconds = metrics.histogram(
    'volume_controllers_failover_duration_seconds',
    'Time from a node turning NotReady until a pod on it was removed.',
    [],
    DURATION_BUCKETS,
  );
  const tools: FailoverTools = {
    ...cluster,
    context,
    leases,
    completed({ nodeName }) {
      count.inc();
      seconds.observe((clock.now() - view.outageOf(nodeName).since) / 1000);
    },
  };
  const loop = context.loop<FailoverAction>({
    name: 'failover',
    decide: (key, now) => decideFailover(view, key, now),
    apply: (action, decideAgain) => applyFailover(tools, action, decideAgain),
  });
  const policyLoop = context.loop({
    name: 'failover_policies',
    decide: (name) => decideFailoverPolicy(view, name),
    apply: () => Promise.resolve(),
  });

  const isConcerned = (pod: Pod): boolean =>
    pod.failoverMark !== undefined || (pod.nodeName !== '' && !nodes.get(pod.nodeName)?.ready);
  const enqueueAll = (): void => loop.addBacklog([...pods.values()].filter(isConcerned).map(keyOf));
  const enqueueNode = (name: string): void => pods.by(podsByNode, name).forEach((pod) => loop.add(keyOf(pod)));
  /** Any pod's eligibility can rest on another's on its node. On a Ready node there is nothing to decide. */
  const enqueueIfDown = (name: string): void => {
    if (!nodes.get(name)?.ready) enqueueNode(name);
  };
  const enqueueUsers = (claimKey: string): void =>
    new Set(pods.by(podsByClaim, claimKey).map(({ nodeName }) => nodeName)).forEach(enqueueIfDown);

  pods.onChange((pod, before, after) => {
    if (isConcerned(pod) || !after) loop.add(keyOf(pod));
    const staysAsItWas =
      before &&
      after &&
      isOver(before) === isOver(after) &&
      before.ownerKind === after.ownerKind &&
      before.deletedAt === after.deletedAt;
    const mayHoldOthers = !pod.failoverMark && (!staysAsItWas || before.nodeName !== after.nodeName);
    if (mayHoldOthers) enqueueIfDown(pod.nodeName);
  });
  nodes.onChange(({ name }, before, after) => {
    if (!before?.ready || !after?.ready) enqueueNode(name);
  });
  attachments.onChange(({ nodeName, volumeName, disk = '' }, before) => {
    if (nodes.get(nodeName)?.ready) return;
    if (!before) return enqueueNode(nodeName);
    for (const volume of [volumes.get(volumeName), ...volumes.by(volumesByDisk, disk)])
      for (const pod of volume?.claimRef ? podsOfClaimOn(pods, keyOf(volume.claimRef), nodeName) : [])
        loop.add(keyOf(pod));
  });
  leases.onChange(({ name }) => enqueueIfDown(name));
  claims.onChange((claim) => enqueueUsers(keyOf(claim)));
  volumes.onChange((_volume, before, after) => {
    for (const claimRef of [before?.claimRef, after?.claimRef]) if (claimRef) enqueueUsers(keyOf(claimRef));
  });
  drivers.onChange(enqueueAll);
  classes.onChange(({ name }) => {
    policyLoop.add(name);
    enqueueAll();
  });
  enqueueAll();
  policyLoop.addBacklog(classes.keys());
}

/** Takes pods off dead nodes once their storage is cut off. The detach itself is attach-detach's, with the same settings. */
export function failover(settings: DetachOptions = {}): Controller {
  return {
    name: 'failover',
    leaseName: ownLease('failover'),
    dependsOn: 'attach-detach',
    eventSource: 'volume-failover-controller',
    watches: [...DETACH_KINDS, NodeLeases],
    start: (context) => start(context, settings),
  };
}
