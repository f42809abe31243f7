import { SETTLED } from '../../pkg/model/decision.ts';
import type { AttachDecision } from './actions.ts';
import { attachFailed, awaitOutcome, decideRelease, decideUnattached, whyKept } from './decide-common.ts';
import { decideExclusion } from './decide-exclusion.ts';
import { factsOf, recordIsDue, type Facts } from './facts.ts';
import type { PodVolume } from './desired-state.ts';
import { inTreeAttachablesOf, roomTopic, type AttachView, type VolumeOnNode } from './view.ts';

/** No driver stands between a pod's inline iSCSI volume and the Node, so a tenant could fill the object with them. */
export const MAX_ENTRIES_FOR_INLINE = 1000;

export const areInline = (podVolumes: readonly PodVolume[]): boolean =>
  podVolumes.length > 0 && podVolumes.every(({ inline }) => inline);

/** For iSCSI and Fibre Channel. They have no VolumeAttachment: the entry in `volumesAttached` is the attachment. */
export function decideInTreeAttachable(view: AttachView, volumeOnNode: VolumeOnNode, now: number): AttachDecision {
  const node = view.nodes.get(volumeOnNode.node);
  const record =
    node && (view.memory?.unsavedNodeRecord(volumeOnNode, node.uid) ?? node.records.get(volumeOnNode.disk));
  const isHeld = record !== undefined || (node?.managed === true && node.attached.has(volumeOnNode.disk));
  const facts = factsOf(view, volumeOnNode, now, isHeld ? { record } : undefined);
  if (isHeld) return { ...decideHeld(facts), timers: facts.record };

  // A Node that registered again has lost its entry, but may report the disk in use. It holds it for the timeout.
  const timers = node && facts.record.strandedSince !== undefined ? facts.record : undefined;
  if (node?.managed === false) return { ...(awaitOutcome(facts, 'report') ?? SETTLED), timers };
  return { ...decideUnattached(facts, () => addEntry(facts)), timers };
}

function addEntry({ volumeOnNode, podVolumes, record, nodeState }: Facts): AttachDecision {
  if (!areInline(podVolumes) || (nodeState.node?.attached.size ?? 0) < MAX_ENTRIES_FOR_INLINE)
    return { entry: { change: 'add', disk: volumeOnNode.disk, podVolumes, record } };
  const message = `node ${volumeOnNode.node} has ${MAX_ENTRIES_FOR_INLINE} volumes attached, and takes no more inline ones`;
  return {
    wait: { reason: 'TooManyInlineVolumes', message, wakeOn: [roomTopic(volumeOnNode.node)] },
    events: attachFailed(podVolumes, message),
  };
}

function decideHeld(facts: Facts): AttachDecision {
  const { volumeOnNode, holdingPods, record, listed } = facts;
  const { disk } = volumeOnNode;
  if (holdingPods.length && !listed) return decideRecordWithoutEntry(facts);
  const release = holdingPods.length ? { wait: whyKept(facts) } : decideRelease(facts);
  if ('force' in release) return { entry: { change: 'remove', disk, force: release.force } };
  return { wait: release.wait, entry: recordIsDue(facts) ? { change: 'record', disk, record } : undefined };
}

/** Someone overwrote the entry, or kube-controller-manager moved the disk. So the record alone does not bring it back. */
function decideRecordWithoutEntry(facts: Facts): AttachDecision {
  const { view, volumeOnNode } = facts;
  const exclusion = decideExclusion(facts);
  if (!('blocked' in exclusion)) return addEntry(facts);
  const { blocked } = exclusion;
  const hasBetterRight = ({ node: name }: { node: string }): boolean => {
    const node = view.nodes.get(name);
    return (
      blocked.wait?.routine === true || (node !== undefined && inTreeAttachablesOf(node).includes(volumeOnNode.disk))
    );
  };
  // A stale record would keep the disk from the node that should have it.
  return blocked.holders?.some(hasBetterRight)
    ? { ...blocked, entry: { change: 'remove', disk: volumeOnNode.disk } }
    : blocked;
}
