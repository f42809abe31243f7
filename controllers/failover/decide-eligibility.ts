import { isAttacherFinalizer, type Attachment } from '../../pkg/model/attachment.ts';
import { detachEffectOf } from '../../pkg/model/detach-effect.ts';
import { failoverDelayOf } from '../../pkg/model/detach-policy.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { podsByInlineDisk, volumesByDisk } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { FAILOVER_AFTER } from '../../pkg/model/names.ts';
import { boundVolume, podsOfClaimOn, wasMadeAgainUnder } from '../../pkg/model/pod-claims.ts';
import { hasEnded, type Pod } from '../../pkg/model/pod.ts';
import type { Index } from '../../pkg/model/reader.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { FailoverView } from './view.ts';

/** One volume of a pod, which a completed detach takes from its node. */
export interface Detachable {
  readonly volume: Volume;
  readonly disk: DiskName;
  readonly attachmentName: string;
  readonly classNames: readonly string[];
  readonly delayMs: number;
}

interface Refusal {
  readonly refusal: string;
}

export type Eligibility = Refusal | { readonly volumes: readonly Detachable[]; readonly delayMs: number };

const attachmentsByPod: Index<Attachment> = ({ record }) => record?.pods;

/** These owners make their pod again on the same node, or not at all. */
const BOUND_TO_NODE = ['DaemonSet', 'Node'];

/** A pod that has ended, or has been deleted by force, needs no failover: its owner is free to replace it. */
export const isOver = (pod: Pod): boolean => pod.shutDown || hasEnded(pod);

/** Whether any class of the pod's volumes asks for failover. About other pods there is nothing to say. */
export const asksForFailover = (view: FailoverView, pod: Pod): boolean =>
  pod.claims.some((key) => view.classes.get(boundVolume(view, pod, key)?.className ?? '')?.failoverAfter !== undefined);

function detachable(view: FailoverView, pod: Pod, claimKey: string): Detachable | Refusal {
  const volume = boundVolume(view, pod, claimKey);
  if (!volume) return { refusal: `claim ${claimKey} is not bound` };
  const { disk = '' } = volume;
  const csi = parseCsiDisk(disk);
  if (!csi || view.drivers.get(csi.driver)?.attachRequired === false)
    return { refusal: `volume ${volume.name} is not an attached CSI volume, so no detach cuts the node off from it` };
  // Two PersistentVolumes can have one handle, and the attachment may name either.
  const classNames = view.volumes.by(volumesByDisk, disk).map(({ className }) => className);
  const delayMs = Math.max(...classNames.map((name) => failoverDelayOf(view, view.classes.get(name))));
  if (delayMs === Infinity)
    return {
      refusal: `the class of volume ${volume.name} sets no valid ${FAILOVER_AFTER}, or forced detaches are ruled out`,
    };
  const name = attachmentName(csi, pod.nodeName);
  const attachment = view.attachments.get(name);
  // A deleted pod's volume may have been detached already.
  if (pod.deletedAt === undefined && !attachment)
    return { refusal: `volume ${volume.name} is not attached to the node` };
  // An attachment that was made again under a mount calls no driver when it is deleted, until an attacher has taken it up.
  const mayBeMounted = pod.phase === 'Running' || view.nodes.get(pod.nodeName)?.inUse.has(disk);
  const isNew = attachment?.attached === false && attachment.deletedAt === undefined;
  if (mayBeMounted && isNew && !attachment.finalizers.some(isAttacherFinalizer))
    return {
      refusal: `no attacher has taken up the attachment of volume ${volume.name}, so a detach would do nothing`,
    };
  // The class's annotation vouches for a driver that we know nothing of, and cannot outrank what we know.
  const effect = detachEffectOf({ disk, volume, storageClass: view.classes.get(volume.className), attachment });
  if (effect === 'does-not-fence')
    return { refusal: `a detach by driver ${csi.driver} does not cut the node off from volume ${volume.name}` };
  // If someone else removed the attachment from under a mount, nothing shows that the driver was ever called.
  const isMounted = pod.phase === 'Running' && (view.nodes.get(pod.nodeName)?.inUse.has(disk) ?? true);
  if (isMounted && !attachment && !pod.failoverMark && effect !== 'fences')
    return { refusal: `volume ${volume.name} has lost its attachment, and may still be mounted` };
  // Other owners make the successor as soon as the pod is deleted, and nothing would keep it from a shared volume.
  if (volume.accessModes.includes('ReadWriteMany') && pod.ownerKind !== 'StatefulSet')
    return { refusal: `volume ${volume.name} is ReadWriteMany, so its successor could write to it before the detach` };
  return { volume, disk, attachmentName: name, classNames, delayMs };
}

/**
 * Whether the claim was made again under the pod, which may then have an earlier disk mounted that no detach here would
 * cut off. That disk's record may have gone with its Node. A claim that was restored to the same disk does not count.
 */
function cameWithNewClaim(view: FailoverView, pod: Pod, { volume, attachmentName }: Detachable): boolean {
  const claim = volume.claimRef && view.claims.get(keyOf(volume.claimRef));
  if (!claim || !wasMadeAgainUnder(pod, claim)) return false;
  const attachment = view.attachments.get(attachmentName);
  // A failover that is under way may have detached it already.
  return attachment ? attachment.createdAt >= claim.createdAt : !pod.failoverMark;
}

function ownVolumes(view: FailoverView, pod: Pod): Detachable[] | Refusal {
  if (pod.ownerKind === undefined) return { refusal: 'no controller owns it, so nothing would make it again' };
  if (BOUND_TO_NODE.includes(pod.ownerKind)) return { refusal: `a ${pod.ownerKind} owns it` };
  if (pod.inlineStorage !== undefined)
    return { refusal: `its volume ${pod.inlineStorage} is inline, and has no class` };
  const volumes: Detachable[] = [];
  for (const claimKey of pod.claims) {
    const found = detachable(view, pod, claimKey);
    if ('refusal' in found) return found;
    volumes.push(found);
  }
  // A claim that was made again leads to another disk, while the pod still has the old one mounted.
  const inTree = [...(view.nodes.get(pod.nodeName)?.records.values() ?? [])].filter(({ pods }) =>
    pods.includes(pod.uid),
  );
  const recorded = [...view.attachments.by(attachmentsByPod, pod.uid), ...inTree];
  const isRecordedElsewhere = recorded.some(({ disk }) => !volumes.some((each) => each.disk === disk));
  if (isRecordedElsewhere || volumes.some((each) => cameWithNewClaim(view, pod, each)))
    return { refusal: 'it may still use a volume to which its claims no longer lead' };
  return volumes;
}

function usersOn(view: FailoverView, disk: DiskName, nodeName: string): Pod[] {
  const claimKeys = view.volumes.by(volumesByDisk, disk).flatMap(({ claimRef }) => (claimRef ? keyOf(claimRef) : []));
  const inline = view.pods.by(podsByInlineDisk, disk).filter((pod) => pod.nodeName === nodeName);
  return [...claimKeys.flatMap((key) => podsOfClaimOn(view.pods, key, nodeName)), ...inline].filter(
    (pod) => !isOver(pod),
  );
}

/** A detach takes a disk from every pod on the node. So pods that share disks, even through a third, go together or not at all. */
export function eligibilityOf(view: FailoverView, pod: Pod): Eligibility {
  if (view.nodes.get(pod.nodeName)?.managed === false) return { refusal: 'its node attaches volumes for itself' };
  const volumes = ownVolumes(view, pod);
  if ('refusal' in volumes) return volumes;
  const reached = new Map(volumes.map((each) => [each.disk, each]));
  const seen = new Set([pod.uid]);
  // The map grows while it is walked.
  for (const { disk, volume } of reached.values()) {
    for (const other of usersOn(view, disk, pod.nodeName)) {
      if (seen.has(other.uid)) continue;
      seen.add(other.uid);
      const theirs = ownVolumes(view, other);
      // A pod's owner may not be allowed to learn about pods in other namespaces.
      if ('refusal' in theirs && other.namespace !== pod.namespace)
        return { refusal: 'it shares a volume with a pod in another namespace that cannot fail over' };
      if ('refusal' in theirs)
        return { refusal: `pod ${other.name} shares volume ${volume.name} and cannot fail over: ${theirs.refusal}` };
      for (const each of theirs) if (!reached.has(each.disk)) reached.set(each.disk, each);
    }
  }
  return { volumes, delayMs: Math.max(...[...reached.values()].map(({ delayMs }) => delayMs)) };
}
