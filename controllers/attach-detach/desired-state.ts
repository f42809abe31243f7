import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { hasStandardName, isNamedFor, type Attachment } from '../../pkg/model/attachment.ts';
import { parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { claimsByVolume, podsByClaim, podsByInlineDisk, podsByNode, volumesByDisk } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { boundVolume, mayUseClaim, podsOfClaimOn, wasMadeAgainUnder } from '../../pkg/model/pod-claims.ts';
import type { InlineDisk, Pod } from '../../pkg/model/pod.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** One scheduled pod's use of one disk: through a bound claim, or inline. */
export interface PodVolume {
  readonly pod: Pod;
  readonly disk: DiskName;
  /** What events call the volume. */
  readonly name: string;
  readonly manyNodes: boolean;
  readonly claimKey?: string;
  readonly volume?: Volume;
  readonly inline?: InlineDisk;
}

/** Every attachable disk that the pod refers to, whatever state the pod is in. */
export function volumesOfPod(view: Pick<AttachView, 'claims' | 'volumes'>, pod: Pod): PodVolume[] {
  const podVolumes = pod.inline.map((inline) => inlineVolume(pod, inline));
  for (const claimKey of pod.claims) {
    const volume = boundVolume(view, pod, claimKey);
    if (volume?.disk) podVolumes.push(claimedVolume(pod, claimKey, volume, volume.disk));
  }
  return podVolumes;
}

function inlineVolume(pod: Pod, inline: InlineDisk): PodVolume {
  return { pod, disk: inline.disk, name: inline.name, manyNodes: inline.manyNodes, inline };
}

function claimedVolume(pod: Pod, claimKey: string, volume: Volume, disk: DiskName): PodVolume {
  return { pod, disk, name: volume.name, manyNodes: volume.source.manyNodes, claimKey, volume };
}

/** The volumes that lead to a disk, of scheduled pods that are not terminated, on one node or on all. */
export function podVolumesOfDisk(view: AttachView, disk: DiskName, node?: string): PodVolume[] {
  const counts = (pod: Pod): boolean => !pod.terminated && (node ? pod.nodeName === node : pod.nodeName !== '');
  const podVolumes: PodVolume[] = [];
  for (const volume of view.volumes.by(volumesByDisk, disk)) {
    const claimKey = volume.claimRef ? keyOf(volume.claimRef) : '';
    for (const pod of node ? podsOfClaimOn(view.pods, claimKey, node) : view.pods.by(podsByClaim, claimKey))
      if (counts(pod) && boundVolume(view, pod, claimKey) === volume)
        podVolumes.push(claimedVolume(pod, claimKey, volume, disk));
  }
  for (const pod of view.pods.by(podsByInlineDisk, disk).filter(counts))
    for (const inline of pod.inline) if (inline.disk === disk) podVolumes.push(inlineVolume(pod, inline));
  return podVolumes;
}

export function needsAttach(view: Pick<AttachView, 'drivers'>, disk: DiskName): boolean {
  const csi = parseCsiDisk(disk);
  return !csi || (view.drivers.get(csi.driver)?.attachRequired ?? true);
}

/** The claims through which pods may have reached an attached disk. */
export function claimsOfDisk(
  view: AttachView,
  disk: DiskName,
  record: AttachmentRecord | undefined,
  volumeName: string | undefined,
): string[] {
  const viaVolumes = view.volumes.by(volumesByDisk, disk).flatMap(({ claimRef }) => (claimRef ? keyOf(claimRef) : []));
  const known = record?.claims ?? (volumeName ? view.claims.by(claimsByVolume, volumeName).map(keyOf) : []);
  return [...new Set([...known, ...viaVolumes])];
}

/**
 * Pods that may be using an attached disk although the way to it is broken, because its claim or PersistentVolume
 * has vanished or changed. Each comes with the claim through which it may have reached the disk.
 */
export function orphanedUsers(
  view: AttachView,
  { node, disk }: VolumeOnNode,
  record: AttachmentRecord | undefined,
  claimKeys: readonly string[],
): { pod: Pod; claimKey: string }[] {
  const isCandidate = (pod: Pod): boolean => pod.nodeName === node && !pod.terminated;
  if (!record && claimKeys.length === 0) {
    // No record names the disk's claims, so any pod whose claim or volume is missing may have it mounted.
    const leadsNowhere = (key: string): boolean => {
      const claim = view.claims.get(key);
      return !claim || (claim.volumeName !== '' && !view.volumes.get(claim.volumeName));
    };
    return view.pods
      .by(podsByNode, node)
      .filter(isCandidate)
      .flatMap((pod) => pod.claims.filter(leadsNowhere).map((claimKey) => ({ pod, claimKey })));
  }
  return claimKeys.flatMap((claimKey) => {
    const claim = view.claims.get(claimKey);
    const volume = claim && view.volumes.get(claim.volumeName);
    // A new claim of the old name has another disk. Only pods that are older than it may still have this one mounted.
    const leadsElsewhere = claim !== undefined && (!claim.volumeName || (volume !== undefined && volume.disk !== disk));
    const mayBeUser = (pod: Pod): boolean =>
      record?.pods.includes(pod.uid) === true ||
      wasMadeAgainUnder(pod, claim) ||
      (!leadsElsewhere && (mayUseClaim(pod, claimKey, claim) || (!record && !claim)));
    return podsOfClaimOn(view.pods, claimKey, node)
      .filter((pod) => isCandidate(pod) && mayBeUser(pod))
      .map((pod) => ({ pod, claimKey }));
  });
}

export const recordOf = (view: Pick<AttachView, 'memory'>, attachment: Attachment): AttachmentRecord | undefined =>
  view.memory?.unsavedRecord(attachment.uid) ?? attachment.record;

export type Identity =
  | { readonly owner: 'kubernetes'; readonly disk: DiskName; readonly knownFromNode?: boolean }
  /** It does not follow the naming formula, so something else made it. */
  | { readonly owner: 'other' }
  | { readonly owner: 'unknown' };

/** Finds the disk of an attachment: from the object itself, its PersistentVolume, or the disks that its node lists. */
export function identify(view: Pick<AttachView, 'volumes' | 'nodes' | 'memory'>, attachment: Attachment): Identity {
  const record = recordOf(view, attachment);
  if (record) return { owner: 'kubernetes', disk: record.disk };
  const volume = view.volumes.get(attachment.volumeName);
  const stated = attachment.disk ?? volume?.disk;
  if (stated && isNamedFor(attachment, stated)) return { owner: 'kubernetes', disk: stated };
  if (attachment.disk || !hasStandardName(attachment.name)) return { owner: 'other' };
  const node = view.nodes.get(attachment.nodeName);
  const disk = node && [...node.attached, ...node.inUse].find((listed) => isNamedFor(attachment, listed));
  if (disk) return { owner: 'kubernetes', disk, knownFromNode: true };
  return { owner: volume ? 'other' : 'unknown' };
}
