import { keyOf } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';
import { isKnownNotToFence, timeoutFor } from './storage.ts';

function* unboundWork({ api }) {
  const volumes = api.list(PV);
  for (const claim of api.list(PVC)) {
    const { volumeName, storageClassName } = claim.spec;
    const named = api.get(PV, volumeName);
    const isFor = ({ spec }) =>
      spec.claimRef ? spec.claimRef.uid === claim.metadata.uid : spec.storageClassName === storageClassName;
    const canBind = volumeName
      ? named && isFor(named)
      : volumes.some(isFor) ||
        (api.get('storageclasses', storageClassName) && !api.history(PV, `pvc-${claim.metadata.uid}`).length);
    const due = canBind
      ? 'Bound'
      : claim.metadata.annotations?.['pv.kubernetes.io/bind-completed']
        ? 'Lost'
        : 'Pending';
    if (claim.status.phase !== due) yield `claim ${o.nameOf(claim)} is ${claim.status.phase}, not ${due}`;
    if (due === 'Bound' && o.gibibytes(claim.status.capacity) < o.gibibytes(claim.spec.resources.requests))
      yield `claim ${o.nameOf(claim)} has not grown`;
  }
  for (const volume of volumes) {
    const { claimRef } = volume.spec;
    const claim = claimRef && api.get(PVC, keyOf({ metadata: claimRef }));
    const isOwn = claim?.metadata.uid === claimRef?.uid;
    const isSurplus = isOwn && claim?.spec.volumeName !== o.nameOf(volume);
    const surplus = volume.spec.persistentVolumeReclaimPolicy === 'Delete' ? 'Released' : 'Available';
    const due = !claimRef ? 'Available' : isSurplus ? surplus : isOwn ? 'Bound' : 'Released';
    if (volume.status.phase !== due) yield `volume ${o.nameOf(volume)} is ${volume.status.phase}, not ${due}`;
  }
}

function* holdings({ api, world }) {
  for (const attachment of api.list(VA))
    yield { disk: world.diskOfAttachment(attachment), nodeName: attachment.spec.nodeName, attachment };
  for (const node of api.list('nodes'))
    for (const name of new Set([...o.listed(node), ...o.recordsOf(node).map(({ volume }) => volume)]))
      if (!world.disks.get(name).source.csi) yield { disk: world.disks.get(name), nodeName: o.nameOf(node), node };
}

/** Whether no timeout will ever end: the brake is engaged, or the disk's class is, or ever was, one that rules it out. */
function mayWaitForever(sim, disk, nodeIsGone) {
  const nodes = sim.api.list('nodes');
  const isDown = (node) => !o.isReady(node) && !o.isFenced(node);
  if (sim.settings.brakeThreshold !== 'off' && nodes.length === 3 && nodes.every(isDown)) return true;
  const history = sim.api.history('storageclasses', disk.className);
  const states = history.at(-1)?.after ? history.slice(-1) : [{}, ...history];
  const policies = states.map(({ last }) => last?.metadata.annotations?.[o.POLICY]);
  return policies.some((policy) => timeoutFor(sim, policy, { disk, nodeIsGone }) === Infinity);
}

/** Whether, for all that anyone can tell from the objects, the machine may be writing to the disk. */
function looksMounted({ api }, disk, nodeName) {
  const node = api.get('nodes', nodeName);
  return node ? !o.isFenced(node) && o.inUse(node).includes(disk.name) : true;
}

const livePodsOn = ({ api, world }, nodeName) =>
  world.podsOn(nodeName).filter((pod) => o.isLive(pod, api.get('nodes', nodeName)));

const isStuck = ({ world }, attachment) =>
  attachment !== undefined && o.isDeleting(attachment) && world.undetachable.has(attachment.spec.nodeName);

/** Disks that should have left their node, or finished arriving. */
function* leftOver(sim, held) {
  const { api, world } = sim;
  for (const { disk, nodeName, attachment } of held) {
    if (isStuck(sim, attachment)) continue;
    const mayUse = (pod) => !disk.pristine || o.claimKeysOf(pod).some((key) => world.diskOfClaim(key) === disk);
    const isUnidentified =
      attachment && !o.recordOf(attachment) && !api.get(PV, attachment.spec.source.persistentVolumeName);
    const isStranded =
      !o.isReady(api.get('nodes', nodeName)) &&
      looksMounted(sim, disk, nodeName) &&
      mayWaitForever(sim, disk, !api.get('nodes', nodeName));
    const needsOperator = (isUnidentified || isStranded) && !o.isDeclaredSafe(attachment);
    if (attachment && !o.isAttached(attachment)) yield `${disk.id} is on its way to or from ${nodeName}`;
    else if (!livePodsOn(sim, nodeName).some(mayUse) && !needsOperator) yield `${disk.id} is still on ${nodeName}`;
  }
}

/** Whether another node has the disk, or may be writing to it, so that a pod rightly waits. */
function isElsewhere(sim, held, disk, nodeName) {
  const { api, world } = sim;
  const mayHold = (name) =>
    looksMounted(sim, disk, name) && (api.get('nodes', name) || mayWaitForever(sim, disk, true));
  const counts = (each) =>
    each.nodeName === nodeName
      ? isStuck(sim, each.attachment)
      : disk.type !== 'shared' && (!isStuck(sim, each.attachment) || mayHold(each.nodeName) || !disk.pristine);
  if (held.some((each) => each.disk === disk && counts(each))) return true;
  const reports = (name) =>
    !o.isReady(api.get('nodes', name)) &&
    looksMounted(sim, disk, name) &&
    (mayWaitForever(sim, disk, !api.get('nodes', name)) || world.podsOn(name).length);
  return (
    !disk.source.csi &&
    [...world.machines.keys()].some(
      (name) => name !== nodeName && (reports(name) || (world.machines.get(name).alive && world.canWrite(disk, name))),
    )
  );
}

function* attachWork(sim) {
  const { api, world } = sim;
  const held = [...holdings(sim)];
  yield* leftOver(sim, held);
  for (const node of api.list('nodes')) {
    const nodeName = o.nameOf(node);
    for (const name of o.listed(node))
      if (!held.some((each) => each.disk.name === name && each.nodeName === nodeName))
        yield `${nodeName} lists ${name} for nothing`;
    const wanted = livePodsOn(sim, nodeName)
      .filter((pod) => !o.isDeleting(pod))
      .flatMap(o.claimKeysOf)
      .flatMap((key) => world.diskOfClaim(key) ?? []);
    for (const disk of wanted)
      if (!o.listed(node).includes(disk.name) && world.needsAttach(disk) && !isElsewhere(sim, held, disk, nodeName))
        yield `${disk.id} is not attached to ${nodeName}`;
  }
}

/** An owned pod that is alone on a dead node, with attached disks of a class that asks for it, must fail over. */
function* failoverWork(sim) {
  const { api, world, settings } = sim;
  if (!settings.failsOver || (settings.brakeThreshold !== 'off' && !api.list('nodes').some(o.isReady))) return;
  for (const [nodeName, { alive }] of world.machines) {
    const [pod, ...others] = world.podsOn(nodeName);
    if (!pod || others.length || alive || world.undetachable.has(nodeName)) continue;
    const failsOver = (disk) =>
      disk?.pristine &&
      !isKnownNotToFence(disk) &&
      (disk.type !== 'shared' || o.ownerOf(pod) === 'StatefulSet') &&
      // As for a deleted Node, only a setting rules it out, and no driver's default does.
      !mayWaitForever(sim, disk, true) &&
      api.get('storageclasses', disk.className)?.metadata.annotations?.[o.FAILOVER_AFTER] &&
      (o.isDeleting(pod) || api.get(VA, o.attachmentNameOf(disk, nodeName)));
    const isOwned = o.REPLACING_OWNERS.includes(o.ownerOf(pod)) && pod.status.phase !== 'Succeeded';
    if (isOwned && o.claimKeysOf(pod).every((key) => failsOver(world.diskOfClaim(key))))
      yield `pod ${o.nameOf(pod)} has not failed over`;
  }
}

/** What the controllers have yet to do with nobody's help. */
export const outstandingWork = (sim) => [...unboundWork(sim), ...attachWork(sim), ...failoverWork(sim)];
