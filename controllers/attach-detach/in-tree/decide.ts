import { SETTLED } from '../../../pkg/model/decision.ts';
import { volumesByDisk } from '../../../pkg/model/indexes.ts';
import type { Node } from '../../../pkg/model/node.ts';
import type { ActionOf, AttachDecision, EntryChange } from '../actions.ts';
import { attachFailed, awaitOutcome } from '../decide-common.ts';
import { decideExclusion, decideGrant } from '../decide-exclusion.ts';
import { awaitCountdown, decideRelease, whyKept } from '../decide-release.ts';
import { policyOf } from '../decide-timeout.ts';
import type { PodVolume } from '../desired-state.ts';
import { factsOf, recordIsDue, type Facts } from '../facts.ts';
import type { ForceCause } from '../node-state.ts';
import { roomTopic, type AttachView, type VolumeOnNode } from '../view.ts';
import { deletedNodeCountdown, IN_TREE_CONTEST } from './decide-holders.ts';
import { inTreeAttachablesOf } from './view.ts';

/** No driver stands between a pod's inline iSCSI volume and the Node, so a tenant could fill the object with them. */
const MAX_ENTRIES_FOR_INLINE = 1000;

const areInline = (podVolumes: readonly PodVolume[]): boolean =>
  podVolumes.length > 0 && podVolumes.every(({ inline }) => inline);

/** For iSCSI and Fibre Channel. They have no VolumeAttachment: the entry in `volumesAttached` is the attachment. */
export function decideInTreeDisk(view: AttachView, volumeOnNode: VolumeOnNode, now: number): AttachDecision {
  const node = view.nodes.get(volumeOnNode.node);
  if (!node) return decideDeletedNode(factsOf(view, volumeOnNode, now, undefined));
  const record = view.memory?.unsavedNodeRecord(volumeOnNode, node.uid) ?? node.records.get(volumeOnNode.disk);
  if (record !== undefined || (node.managed && node.attached.has(volumeOnNode.disk))) {
    const facts = factsOf(view, volumeOnNode, now, { record });
    return { ...decideHeld(facts), timers: facts.record };
  }
  // A Node that registered again has lost its entry, but may report the disk in use. Its timeout runs all the same.
  const facts = factsOf(view, volumeOnNode, now, undefined);
  return { ...decideUnlisted(facts, node), timers: facts.countdown && facts.record };
}

function decideUnlisted(facts: Facts, node: Node): AttachDecision {
  const grant = node.managed ? decideGrant(facts, IN_TREE_CONTEST) : { blocked: awaitOutcome(facts, 'report') };
  if (!('blocked' in grant)) return addEntry(facts);
  const { blocked = SETTLED } = grant;
  if (blocked.action || blocked.wait?.reason === 'OutcomeUnknown') return blocked;
  const mayStillHaveIt = facts.nodeState.mayBeMounted && !node.fenced && !isListedElsewhere(facts);
  return { ...blocked, action: noteNode(facts, mayStillHaveIt ? 'keep' : 'remove') };
}

function addEntry(facts: Facts): AttachDecision {
  const { volumeOnNode, podVolumes, record, nodeState } = facts;
  if (areInline(podVolumes) && (nodeState.node?.attached.size ?? 0) >= MAX_ENTRIES_FOR_INLINE) {
    const message = `node ${volumeOnNode.node} has ${MAX_ENTRIES_FOR_INLINE} volumes attached, and takes no more inline ones`;
    return {
      wait: { reason: 'TooManyInlineVolumes', message, wakeOn: [roomTopic(volumeOnNode.node)] },
      events: attachFailed(podVolumes, message),
    };
  }
  // The note comes first. The Node, and its record with it, may be deleted at any moment after the mount.
  const action = noteNode(facts, 'add');
  if (action) return { action };
  return { entry: { change: 'add', isAttachment: true, disk: volumeOnNode.disk, podVolumes, record } };
}

function decideHeld(facts: Facts): AttachDecision {
  const { volumeOnNode, holdingPods, record, listed } = facts;
  const entry = { isAttachment: true, disk: volumeOnNode.disk } as const;
  if (holdingPods.length && !listed) return decideRecordWithoutEntry(facts);
  const release = holdingPods.length ? { blocked: { wait: whyKept(facts) } } : decideRelease(facts);
  if ('force' in release) return { entry: { ...entry, change: 'remove', force: release.force } };
  return {
    ...release.blocked,
    action: noteNode(facts, 'add'),
    entry: recordIsDue(facts) ? { ...entry, change: 'record', record } : undefined,
  };
}

/**
 * The entry may have been overwritten, or kube-controller-manager may have moved the disk. Restoring it from the record
 * alone could give the disk two writers, so check the other nodes first.
 */
function decideRecordWithoutEntry(facts: Facts): AttachDecision {
  const { view, volumeOnNode } = facts;
  const exclusion = decideExclusion(facts, IN_TREE_CONTEST);
  if (!('blocked' in exclusion)) return addEntry(facts);
  const { blocked } = exclusion;
  const hasBetterRight = ({ node: name }: { node: string }): boolean => {
    const node = view.nodes.get(name);
    return (
      blocked.wait?.routine === true || (node !== undefined && inTreeAttachablesOf(node).includes(volumeOnNode.disk))
    );
  };
  // Drop this record if another node has the better right, or the two would block each other for ever.
  return blocked.holders?.some(hasBetterRight)
    ? { ...blocked, entry: { change: 'remove', isAttachment: true, disk: volumeOnNode.disk } }
    : blocked;
}

/** Only the volume's note is left to release. A pod that is still bound to the node waits as `NodeMissing`. */
function decideDeletedNode(facts: Facts): AttachDecision {
  const { view, volumeOnNode, now } = facts;
  const grant = decideGrant(facts, IN_TREE_CONTEST);
  if ('blocked' in grant && grant.blocked !== SETTLED) return grant.blocked;
  const countdown = isListedElsewhere(facts) ? undefined : deletedNodeCountdown(view, volumeOnNode, now);
  if (countdown && countdown.deadline > now) return awaitCountdown(facts, { ...countdown, nextCheckpoint: undefined });
  return { action: noteNode(facts, 'remove', countdown && 'timeout') };
}

const isListedElsewhere = ({ view, volumeOnNode: { node, disk } }: Facts): boolean =>
  view.nodes.by(inTreeAttachablesOf, disk).some(({ name, attached }) => name !== node && attached.has(disk));

/** The write, if one is due, after which the disk's volumes name this node or no longer do. */
function noteNode(
  { view, volumeOnNode, nodeState }: Facts,
  change: 'add' | 'keep' | 'remove',
  force?: ForceCause,
): ActionOf<'note-nodes'> | undefined {
  const { node, disk } = volumeOnNode;
  for (const volume of view.keepsRecords ? view.volumes.by(volumesByDisk, disk) : []) {
    if (view.memory?.notAnnotated.has(volume)) continue;
    const noted = volume.nodeNotes?.nodes ?? [];
    const isDue = change === 'keep' ? noted.includes(node) : change === 'add' && !volume.source.manyNodes;
    // A Node of that name is back, so its next deletion needs a new declaration.
    const revokes = volume.nodeNotes?.declaredSafe === node && nodeState.node !== undefined;
    const nodes = [...noted.filter((name) => name !== node), ...(isDue ? [node] : [])];
    const policy = nodes.length ? policyOf(view, volume.className, volume.nodeNotes) : undefined;
    const isPolicyDue = isDue && policy !== volume.nodeNotes?.forceDetachAfter;
    if (isDue === noted.includes(node) && !revokes && !isPolicyDue) continue;
    return { kind: 'note-nodes', bookkeeping: true, volumeOnNode, volume, nodes, policy, revokes, force };
  }
  return undefined;
}

/** Each addition was decided by itself, and together they could pass the limit. */
export function withinInlineLimit(node: Node, changes: readonly EntryChange[]): EntryChange[] {
  let room = MAX_ENTRIES_FOR_INLINE - node.attached.size;
  return changes.filter(
    (entry) => entry.change !== 'add' || !entry.isAttachment || !areInline(entry.podVolumes) || room-- > 0,
  );
}
