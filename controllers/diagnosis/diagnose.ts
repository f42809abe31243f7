import type { Claim } from '../../pkg/model/claim.ts';
import type { DetailedPod } from '../../pkg/model/details.ts';
import { isInTreeAttachable } from '../../pkg/model/disk.ts';
import type { Finding } from '../../pkg/model/finding.ts';
import { attachmentsByNode, attachmentsByVolume, podsByClaim, podsByNode } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { attachmentsOfDisk } from '../attach-detach/decide-holders.ts';
import { volumesOfPod } from '../attach-detach/desired-state.ts';
import { attachmentFindings, volumeOnNodeFindings } from '../attach-detach/explain.ts';
import { inTreeAttachablesOf } from '../attach-detach/view.ts';
import { modifyFindings, resizeFindings } from '../csi-resizer/explain.ts';
import { handOffFindings } from '../expand/explain.ts';
import { claimDeletionFindings, volumeDeletionFindings } from '../protection/explain.ts';
import { bindingFindings } from '../pv-binder/explain-claim.ts';
import { phaseFindings } from '../pv-binder/explain-volume.ts';
import { podFindings } from './pod-findings.ts';
import type { Snapshot } from './snapshot.ts';
import type { Target } from './target.ts';

export function claimFindings(view: Snapshot, claim: Claim, { withNearest = true } = {}): Finding[] {
  const handOff = handOffFindings(view, claim);
  return [
    ...bindingFindings(view, claim, withNearest),
    ...(handOff.length ? handOff : resizeFindings(view, claim)),
    ...modifyFindings(view, claim),
    ...claimDeletionFindings(view, claim),
  ];
}

export function volumeFindings(view: Snapshot, volume: Volume): Finding[] {
  return [...phaseFindings(view, volume), ...volumeDeletionFindings(view, volume)];
}

/** The pod's disks on its own node. Another pod's trouble with the same claim is not this one's. */
export function disksOfPodFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  return pod.nodeName
    ? volumesOfPod(view, pod).flatMap(({ disk }) => volumeOnNodeFindings(view, { node: pod.nodeName, disk }))
    : [];
}

/** The disks that the node's status names, whether or not they have an attachment. */
export function listedDiskFindings(view: Snapshot, node: Node): Finding[] {
  return [...new Set([...node.attached, ...inTreeAttachablesOf(node)])].flatMap((disk) =>
    volumeOnNodeFindings(view, { node: node.name, disk }),
  );
}

function claimAndVolume(view: Snapshot, claim: Claim | undefined): Finding[] {
  const volume = view.volumes.get(claim?.volumeName ?? '');
  return [
    ...(claim ? claimFindings(view, claim) : []),
    ...(volume?.claimRef?.uid === claim?.uid && volume ? volumeFindings(view, volume) : []),
  ];
}

function fromPod(view: Snapshot, pod: DetailedPod): Finding[] {
  const viaRecords = view.attachments
    .by(attachmentsByNode, pod.nodeName)
    .filter(({ record }) => record?.pods.includes(pod.uid));
  return [
    ...podFindings(view, pod),
    ...pod.claims.flatMap((key) => claimAndVolume(view, view.claims.get(key))),
    ...disksOfPodFindings(view, pod),
    ...viaRecords.flatMap((attachment) => attachmentFindings(view, attachment)),
  ];
}

function fromClaim(view: Snapshot, claim: Claim): Finding[] {
  const key = keyOf(claim);
  // Each pod is seen through this claim alone: its other claims have not been read.
  const narrowed = view.pods.by(podsByClaim, key).map((pod) => ({ ...pod, claims: [key], inline: [] }));
  const isOwn = ({ reason }: Finding): boolean => reason !== 'ControllerPending' && reason !== 'FinalizerHeld';
  return [
    ...claimAndVolume(view, claim),
    ...narrowed.flatMap((pod) => [...podFindings(view, pod).filter(isOwn), ...disksOfPodFindings(view, pod)]),
  ];
}

function holderFindings(view: Snapshot, { name, disk }: Volume): Finding[] {
  if (disk && isInTreeAttachable(disk))
    return view.nodes
      .by(inTreeAttachablesOf, disk)
      .flatMap((node) => volumeOnNodeFindings(view, { node: node.name, disk }));
  const attachments = [
    ...(disk ? attachmentsOfDisk(view, disk) : []),
    ...view.attachments.by(attachmentsByVolume, name),
  ];
  return attachments.flatMap((attachment) => attachmentFindings(view, attachment));
}

/** Everything that holds up the target or its chain. */
export function diagnose(view: Snapshot, target: Target): Finding[] {
  const key = keyOf(target);
  switch (target.kind) {
    case 'pod': {
      const pod = view.pods.get(key);
      return pod ? fromPod(view, pod) : [];
    }
    case 'pvc': {
      const claim = view.claims.get(key);
      const volume = view.volumes.get(claim?.volumeName ?? '');
      const isOwn = volume && volume.claimRef?.uid === claim?.uid;
      return [...(claim ? fromClaim(view, claim) : []), ...(isOwn ? holderFindings(view, volume) : [])];
    }
    case 'pv': {
      const volume = view.volumes.get(key);
      if (!volume) return [];
      const claim = volume.claimRef && view.claims.get(keyOf(volume.claimRef));
      const isOwn = claim && [key, ''].includes(claim.volumeName);
      return [
        ...volumeFindings(view, volume),
        ...(isOwn ? fromClaim(view, claim) : []),
        ...holderFindings(view, volume),
      ];
    }
    case 'node': {
      const node = view.nodes.get(key);
      return [
        ...view.pods.by(podsByNode, key).flatMap((pod) => fromPod(view, pod)),
        ...view.attachments.by(attachmentsByNode, key).flatMap((attachment) => attachmentFindings(view, attachment)),
        ...(node ? listedDiskFindings(view, node) : []),
      ];
    }
  }
}
