import type { AttachmentRecord, LastSeen } from '../../pkg/model/attachment-record.ts';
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

const CREATION_ROUNDING_MS = 1000;
/** Too short for a machine to register under a deleted Node's name, mount the disk and be deleted again. */
const LAST_SEEN_KEEPS_MS = 120_000;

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

/** How an earlier leader saw the Node go, unless another Node of that name may have had the disk since. */
function recordedFinalState(view: AttachView, attachment: Attachment, record: AttachmentRecord): LastSeen | undefined {
  const { nodeDeletedAt = 0, nodeLastSeen } = record;
  const lastKnown = view.nodes.recentlyDeleted.get(attachment.nodeName)?.last;
  if (nodeDeletedAt <= (lastKnown?.createdAt ?? -Infinity) + CREATION_ROUNDING_MS) return undefined;
  // No kubelet can mount through an attachment that is being deleted.
  const unwatchedMs = attachment.deletedAt === undefined ? (view.memory?.startedAt() ?? 0) - nodeDeletedAt : 0;
  return unwatchedMs > LAST_SEEN_KEEPS_MS ? undefined : nodeLastSeen;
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

  // Trust only the Node's state at its deletion: it may have mounted the disk after any earlier one. Without that,
  // assume it did.
  const deletion = view.nodes.recentlyDeleted.get(volumeOnNode.node);
  const record = attachment && recordOf(view, attachment);
  const recorded = record && recordedFinalState(view, attachment, record);
  const lastSeen = deletion?.final ? finalState(deletion.last, volumeOnNode.disk) : (recorded ?? 'in-use');
  const knownSince = memory ? memory.nodeDeletedAt(volumeOnNode) : record?.nodeDeletedAt;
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
