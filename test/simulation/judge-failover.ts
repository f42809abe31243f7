import { wasRenewing } from './heartbeats.ts';
import * as o from './objects.ts';
import { isKnownNotToFence } from './storage.ts';
import { FAILOVER_MS } from './world.ts';

const mountedBy = ({ world }, pod) => [...(world.mounted.get(pod.metadata.uid) ?? [])];

/** The delay runs while this leader watches both the outage and the pod. What the Node says of its times counts for nothing. */
function hasWatchedTheDelay(judge, pod, { after: node, version }) {
  const { api, by, sim } = judge;
  // Of a Node that is gone, only what the watch told is known.
  const isKnown = (change) => change.version <= version && (node || by.heard.has(change));
  const lastReady = api.history('nodes', pod.spec.nodeName).findLast((each) => isKnown(each) && o.isReady(each.before));
  const arrival = api.history('pods', judge.change.key).findLast(({ before }) => !before);
  const start = Math.max(lastReady?.at ?? 0, arrival.at, sim.terms.startOf('failover', by));
  return !o.isReady(node) && by.sentAt - start >= FAILOVER_MS;
}

function checkStart(judge, pod) {
  const { sim, world, by } = judge;
  const { nodeName } = pod.spec;
  const refuse = (why) => judge.breach(10, `took ${o.nameOf(pod)} from ${nodeName} ${why}`);
  const states = judge.confirmed('nodes', nodeName);
  const mayBeReady = (name) => judge.cached('nodes', name).some(({ after }) => o.isReady(after));
  const uncut = mountedBy(judge, pod).find(isKnownNotToFence);
  if (!o.REPLACING_OWNERS.includes(o.ownerOf(pod))) refuse('although nothing makes it elsewhere');
  if (!states.some((state) => hasWatchedTheDelay(judge, pod, state))) refuse('before it had watched the delay');
  if (states.every(({ after }) => o.readyStatusOf(after) === 'False') && wasRenewing(sim, nodeName, by.sentAt))
    refuse('while its kubelet renews its Lease');
  if (sim.settings.brakeThreshold !== 'off' && ![...world.machines.keys()].some(mayBeReady))
    refuse('while no node is Ready');
  if (uncut && world.holds(uncut, nodeName)) refuse(`although no detach cuts it off from ${uncut.id}`);
}

/** The phase Failed lets an owner go on, just as the pod's removal does. */
function checkRelease(judge, pod) {
  const { world } = judge;
  const { nodeName } = pod.spec;
  const stillRuns = world.machines.get(nodeName).mounts.has(pod.metadata.uid);
  // Of an unknown driver, the class's failover-after is the operator's word that a detach cuts the node off.
  const mayWrite = (disk) => (isKnownNotToFence(disk) ? world.canWrite(disk, nodeName) : world.holds(disk, nodeName));
  if (stillRuns && mountedBy(judge, pod).some(mayWrite))
    judge.breach(10, `gave up pod ${o.nameOf(pod)} while it can write on ${nodeName}`);
}

/** Judges a write to a pod. */
export function checkFailover(judge, before, after) {
  const name = o.nameOf(before);
  if (o.isMarked(after) && !o.isMarked(before)) checkStart(judge, before);
  if (o.isDeletion(judge.change) && !o.isMarked(before))
    judge.breach(10, `deleted ${name}, whose failover had not begun`);
  if ((!after || o.hasFailed(after)) && !o.hasFailed(before)) checkRelease(judge, before);
  if (after) return;
  judge.sim.count('failover');
  if (o.ownerOf(before) === 'Job' && !o.hasFailed(before))
    judge.breach(10, `removed ${name} before the phase Failed, for which its Job waits`);
}
