import { isNamedFor, type Attachment } from '../../pkg/model/attachment.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { attachmentsByVolume, volumesByDisk } from '../../pkg/model/indexes.ts';
import { ADMIN } from '../../pkg/findings/remedies.ts';
import { attachmentsByDisk, type AttachSnapshot } from './view.ts';

const nodesWithUnidentified = new WeakMap<AttachSnapshot, readonly string[]>();

/**
 * The nodes that have an attachment whose disk only its name tells, as a hash. They are found once for a snapshot:
 * under kube-controller-manager no attachment has a record, and to try every node for every disk would be quadratic.
 */
function nodesToTry(view: AttachSnapshot): readonly string[] {
  let nodes = nodesWithUnidentified.get(view);
  if (!nodes) {
    const unidentified = [...view.attachments.values()].filter(
      (each) => !each.disk && !isNamedFor(each, view.volumes.get(each.volumeName)?.disk ?? ''),
    );
    nodesWithUnidentified.set(view, (nodes = [...new Set(unidentified.map(({ nodeName }) => nodeName))]));
  }
  return nodes;
}

/** Every attachment of a disk, at a cost that does not grow with the cluster. List the attachments first. */
export function attachmentsInSnapshot(view: AttachSnapshot, disk: DiskName): Attachment[] {
  const csi = parseCsiDisk(disk);
  const unrecorded = [
    ...view.volumes.by(volumesByDisk, disk).flatMap(({ name }) => view.attachments.by(attachmentsByVolume, name)),
    ...nodesToTry(view).flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? []),
  ].filter((each) => !each.disk);
  return [...new Set([...view.attachments.by(attachmentsByDisk, disk), ...unrecorded])];
}

export function doubleAttachment(view: AttachSnapshot, disk: DiskName, attachment: Attachment | undefined): Finding[] {
  if (!attachment?.attached) return [];
  const volume = view.volumes.get(attachment.volumeName);
  if (volume?.source.manyNodes ?? attachment.record?.manyNodes ?? true) return [];
  const all = attachmentsInSnapshot(view, disk).filter(({ attached }) => attached);
  const nodes = [...new Set(all.map(({ nodeName }) => nodeName))].sort();
  if (nodes.length < 2) return [];
  const [name = disk] = all.flatMap((each) => each.volumeName || []).sort();
  return [
    {
      reason: 'DoubleAttachment',
      object: refOf('pv', { name }),
      message: `volume ${name} allows one node only, but is attached to nodes ${nodes.join(' and ')}`,
      since: Math.max(...all.map(({ createdAt }) => createdAt)),
      actor: ADMIN,
      advice: 'Stop the pods that use it on all nodes but one, then check its file system',
      remedy: ['get', ...[...new Set(all.map((each) => `volumeattachment/${each.name}`))].sort()],
    },
  ];
}
