import { isAttacherFinalizer, type Attachment } from '../../pkg/model/attachment.ts';
import { timeoutEndsAt } from '../../pkg/model/brake.ts';
import { leastOwnWatch } from '../../pkg/model/detach-policy.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { volumesByDisk } from '../../pkg/model/indexes.ts';
import type { Holder } from './actions.ts';
import type { Contest } from './decide-exclusion.ts';
import { goneSince, timeoutFor } from './decide-timeout.ts';
import { recordOf } from './desired-state.ts';
import type { Facts } from './facts.ts';
import { nodeStateOf } from './node-state.ts';
import {
  attachmentsByDisk,
  exclusiveByDisk,
  unrecordedByDriver,
  unrecordedByVolume,
  type AttachView,
  type VolumeOnNode,
} from './view.ts';

/** The attachments that a CSI disk has already, and from when each no longer counts. */

/** How long a detach is given before the driver is asked to arbitrate. A deletion's time is rounded down by up to 1 s. */
const DETACH_PATIENCE_MS = 31_000;
const OWN_PATIENCE_MS = 30_000;

/** A deletion's time is the API server's. If our clock is ahead of that, every detach would look overdue as it begins. */
function ownPatienceEndsAt({ memory }: AttachView, { uid }: Attachment): number {
  if (!memory) return 0;
  const seenAt = memory.detachSeenAt(uid);
  return seenAt === undefined ? memory.startedAt() + leastOwnWatch(OWN_PATIENCE_MS) : seenAt + OWN_PATIENCE_MS;
}

/** The attachments of a disk that carry no record yet, such as those that kube-controller-manager made. */
function unrecordedOfDisk(view: AttachView, disk: DiskName): Attachment[] {
  const viaVolumes = view.volumes
    .by(volumesByDisk, disk)
    .flatMap(({ name }) => view.attachments.by(unrecordedByVolume, name));
  // The volume that an attachment names may be gone, or made again for another disk. The attachment's own name is a hash of the disk.
  const csi = parseCsiDisk(disk);
  const nodes = new Set(view.attachments.by(unrecordedByDriver, csi?.driver ?? '').map(({ nodeName }) => nodeName));
  const viaName = [...nodes].flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? []);
  return [...new Set([...viaVolumes, ...viaName.filter((attachment) => !attachment.disk)])];
}

/** From when a single-node disk may get a second attachment beside this one. docs/safety.md has the rule as a table. */
function lapsesAt(view: AttachView, attachment: Attachment, disk: DiskName, now: number): number {
  const { nodeName, deletedAt, detachError, finalizers } = attachment;
  // A fencing tool adds a finalizer of its own until it has cut the node off. The node may be writing until then.
  if (deletedAt === undefined || !finalizers.every(isAttacherFinalizer)) return Infinity;
  const volumeOnNode = { node: nodeName, disk };
  const record = recordOf(view, attachment);
  const state = nodeStateOf(view, volumeOnNode, now, attachment);
  const patienceEndsAt = Math.max(deletedAt + DETACH_PATIENCE_MS, ownPatienceEndsAt(view, attachment));
  if (state.fence) return detachError === undefined ? patienceEndsAt : now;
  if (state.node?.attached.has(disk) || view.expectations?.until('report', volumeOnNode) !== undefined) return Infinity;
  if (!state.mayBeMounted || view.memory?.neverListed.has(volumeOnNode)) return patienceEndsAt;
  // A node that is only NotReady may still be writing, however long its detach has been failing.
  if (state.deletedAt === undefined) return Infinity;
  const className = view.volumes.get(attachment.volumeName)?.className ?? record?.className ?? '';
  const timeoutMs = timeoutFor(view, className, record, true);
  return Math.max(patienceEndsAt, timeoutEndsAt(view.brake, goneSince(view, state.deletedAt), timeoutMs));
}

/** For a multi-node use it leaves out attachments that are recorded as multi-node, of which there may be thousands. */
function holders({ view, volumeOnNode: { disk }, record: { manyNodes }, now }: Facts): Holder[] {
  const recorded = view.attachments.by(manyNodes ? exclusiveByDisk : attachmentsByDisk, disk);
  return [...recorded, ...unrecordedOfDisk(view, disk)].map((attachment) => ({
    node: attachment.nodeName,
    attachment,
    manyNodes: recordOf(view, attachment)?.manyNodes ?? view.volumes.get(attachment.volumeName)?.source.manyNodes,
    lapsesAt: lapsesAt(view, attachment, disk, now),
  }));
}

export const CSI_CONTEST: Contest = { holders, write: 'attach', mayHaveHadIt: () => false };

/** Whether a single-node disk's one attachment is elsewhere and stays, so that nothing on this node affects who gets it. */
export function isHeldByAnotherNode(view: AttachView, { node, disk }: VolumeOnNode): boolean {
  const [only, second] = view.attachments.by(attachmentsByDisk, disk, 2);
  return !second && only?.record?.manyNodes === false && only.deletedAt === undefined && only.nodeName !== node;
}
