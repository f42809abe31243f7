import type { LastSeen } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { changedAt, type Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { recordOf } from './desired-state.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

export type ForceCause = 'out-of-service' | 'timeout' | 'declared-safe' | 'failover';

/** What is known about a node, as far as one disk on it is concerned. */
export interface NodeState {
  /** Undefined if the Node is gone. */
  readonly node: Node | undefined;
  readonly ready: boolean;
  /** The attachment has safe-to-detach, from this outage of the node. */
  readonly isDeclaredSafe: boolean;
  /** Why the node is known to do no more I/O, if it is. */
  readonly fence: 'out-of-service' | 'declared-safe' | undefined;
  readonly mayBeMounted: boolean;
  readonly deletedAt?: number;
  readonly lastSeen?: LastSeen;
  /** The last time at which the Node itself shows that it was Ready, or new. */
  readonly changedAt: number;
}

/**
 * Whether the objects alone show that a safe-to-detach was set during the node's present outage. One from an earlier
 * outage speaks of a machine that has since been running.
 */
export function wasDeclaredInThisOutage({ record, declaredAt }: Attachment, node: Node | undefined): boolean {
  if (!node) return record?.nodeDeletedAt !== undefined;
  if (node.ready) return false;
  if (record?.declared) return record.outage === node.readyChangedAt;
  // The time of Ready=False comes from the kubelet's clock, which may be slow.
  return !node.reportsNotReady && (declaredAt ?? 0) >= (node.readyChangedAt ?? Infinity);
}

function finalState({ fenced, inUse }: Node, disk: string): LastSeen {
  if (fenced) return 'fenced';
  return inUse.has(disk) ? 'in-use' : 'unused';
}

/**
 * How an earlier leader saw the Node go. While none of ours led, another Node of that name may have registered, mounted
 * the disk and been deleted, which leaves no trace. But no kubelet mounts through an attachment that is being deleted.
 */
function recordedFinalState(view: AttachView, attachment: Attachment): LastSeen | undefined {
  const { nodeDeletedAt = 0, nodeLastSeen, detaching } = recordOf(view, attachment) ?? {};
  const wasDetaching = detaching === true || (attachment.deletedAt ?? Infinity) <= nodeDeletedAt;
  // `explain` has no memory, and reads the present leader's record.
  return wasDetaching || !view.memory || nodeLastSeen === 'in-use' ? nodeLastSeen : undefined;
}

/** Only the Node's state at its deletion counts: it may have mounted the disk after any earlier one. */
function lastSeenOf(view: AttachView, { node, disk }: VolumeOnNode, attachment: Attachment | undefined): LastSeen {
  const deletion = view.nodes.recentlyDeleted.get(node);
  const recorded = attachment && recordedFinalState(view, attachment);
  if (!deletion?.final) return recorded ?? 'in-use';
  // A standby whose watch was broken may have missed a later Node of that name, which the leader of the time saw.
  const sawAsStandby = deletion.at < (view.memory?.startedAt() ?? 0);
  return sawAsStandby && recorded === 'in-use' ? recorded : finalState(deletion.last, disk);
}

export function nodeStateOf(
  view: AttachView,
  volumeOnNode: VolumeOnNode,
  now: number,
  attachment: Attachment | undefined,
): NodeState {
  const { memory } = view;
  const node = view.nodes.get(volumeOnNode.node);
  const isDeclaredSafe =
    attachment?.safeToDetach === true &&
    (memory ? memory.declarations.stands(attachment) : wasDeclaredInThisOutage(attachment, node));
  const declared = isDeclaredSafe ? 'declared-safe' : undefined;
  // A kubelet reports a disk in use even while it only waits for it, and a dead one never takes that back. A disk that
  // was never listed for it is not mounted, and needs no timeout.
  const onlyWaited = !node?.ready && memory?.neverListed.has(volumeOnNode) === true;
  if (node)
    return {
      node,
      ready: node.ready,
      isDeclaredSafe,
      fence: node.fenced ? 'out-of-service' : declared,
      mayBeMounted: node.inUse.has(volumeOnNode.disk) && !onlyWaited,
      changedAt: changedAt(node),
    };

  const deletion = view.nodes.recentlyDeleted.get(volumeOnNode.node);
  const lastSeen = lastSeenOf(view, volumeOnNode, attachment);
  const knownSince = memory ? memory.nodeDeletedAt(volumeOnNode) : attachment?.record?.nodeDeletedAt;
  return {
    node,
    ready: false,
    isDeclaredSafe,
    fence: lastSeen === 'fenced' ? 'out-of-service' : declared,
    mayBeMounted: lastSeen !== 'unused' && !onlyWaited,
    deletedAt: Math.max(deletion?.at ?? 0, knownSince ?? 0) || (memory?.startedAt() ?? now),
    lastSeen,
    changedAt: deletion ? changedAt(deletion.last) : 0,
  };
}

/** A Terminating pod on a dead node never finishes by itself. It lets go when it is force-deleted or the node is fenced. */
export function isLive(pod: Pod, { ready, fence }: NodeState): boolean {
  return ready || pod.deletedAt === undefined || !(pod.shutDown || fence);
}

/** On a node that is not Ready, or after a failover, a deleted pod will never start. A disk would only be stuck there. */
export function mayAttachFor(pod: Pod, nodeIsReady: boolean): boolean {
  return pod.deletedAt === undefined || (nodeIsReady && !pod.failoverMark);
}
