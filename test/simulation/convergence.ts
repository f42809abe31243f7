import { declareSafe, fence } from './actions.ts';
import { timeoutFor } from './invariants.ts';
import { keyOf } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';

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

/** Whether the disk's class is, or ever was, one that rules out a detach by timeout. */
function mayWaitForever(sim, { className }) {
  const history = sim.api.history('storageclasses', className);
  const states = history.at(-1)?.after ? history.slice(-1) : [{}, ...history];
  return states.some(({ last }) => timeoutFor(sim, last?.metadata.annotations?.[o.POLICY]) === Infinity);
}

function* attachWork(sim) {
  const { api, world } = sim;
  const held = [...holdings(sim)];
  const livePods = (nodeName) => world.podsOn(nodeName).filter((pod) => o.isLive(pod, api.get('nodes', nodeName)));
  for (const { disk, nodeName, attachment } of held) {
    const node = api.get('nodes', nodeName);
    const mayUse = (pod) => !disk.pristine || o.claimKeysOf(pod).some((key) => world.diskOfClaim(key) === disk);
    if (attachment && !o.isAttached(attachment)) yield `${disk.id} is on its way to or from ${nodeName}`;
    else if (!livePods(nodeName).some(mayUse)) {
      yield `${disk.id} is still on ${nodeName}`;
      // The operator steps in only where the docs say that one must.
      const isUnidentified =
        attachment && !o.recordOf(attachment) && !api.get(PV, attachment.spec.source.persistentVolumeName);
      const isStranded = !o.isReady(node) && (!node || o.inUse(node).includes(disk.name)) && mayWaitForever(sim, disk);
      if (attachment && (isUnidentified || isStranded)) declareSafe(sim, o.nameOf(attachment));
      else if (isStranded) fence(sim, nodeName);
    }
  }
  for (const node of api.list('nodes')) {
    const nodeName = o.nameOf(node);
    for (const name of o.listed(node))
      if (!held.some((each) => each.disk.name === name && each.nodeName === nodeName))
        yield `${nodeName} lists ${name} for nothing`;
    const wanted = livePods(nodeName)
      .filter((pod) => !o.isDeleting(pod))
      .flatMap(o.claimKeysOf)
      .flatMap((key) => world.diskOfClaim(key) ?? []);
    for (const disk of wanted) {
      if (o.listed(node).includes(disk.name) || !world.needsAttach(disk)) continue;
      if (disk.type !== 'shared' && held.some((each) => each.disk === disk && each.nodeName !== nodeName)) continue;
      yield `${disk.id} is not attached to ${nodeName}`;
      for (const other of disk.source.csi || !mayWaitForever(sim, disk) ? [] : api.list('nodes'))
        if (!o.isReady(other) && o.inUse(other).includes(disk.name)) fence(sim, o.nameOf(other));
      // An iSCSI disk on a deleted Node has no attachment to annotate: the Node is made again, fenced.
      for (const name of disk.source.csi ? [] : world.machines.keys()) {
        if (api.get('nodes', name) || !(mayWaitForever(sim, disk) || world.podsOn(name).length)) continue;
        world.setAlive(name, true);
        fence(sim, name);
      }
    }
  }
}

/** What the controllers have yet to do. It applies the documented remedy to whatever waits for an operator. */
export const outstandingWork = (sim) => [...unboundWork(sim), ...attachWork(sim)];
