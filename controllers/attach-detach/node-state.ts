import type { AttachmentRecord, LastSeen } from '../../pkg/model/attachment-record.ts';
import { parsePolicy, timeoutOf } from '../../pkg/model/detach-policy.ts';
import { changedAt, type Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

export type ForceCause = 'out-of-service' | 'timeout' | 'declared-safe' | 'failover';

/** What is known about a node, as far as one disk on it is concerned. */
export interface NodeState {
  /** Undefined if the Node is gone. */
  readonly node: Node | undefined;
  readonly ready: boolean;
  /** Why the node is known to do no more I/O, if it is. */
  readonly fence: 'out-of-service' | 'declared-safe' | undefined;
  readonly mayBeMounted: boolean;
  readonly deletedAt?: number;
  readonly lastSeen?: LastSeen;
  /** The last time at which the Node itself shows that it was Ready, or new. */
  readonly changedAt: number;
}

const CREATION_ROUNDING_MS = 1000;

function finalState({ fenced, inUse }: Node, disk: string): LastSeen {
  if (fenced) return 'fenced';
  return inUse.has(disk) ? 'in-use' : 'unused';
}

export function nodeStateOf(
  view: AttachView,
  volumeOnNode: VolumeOnNode,
  now: number,
  held?: { record?: AttachmentRecord; safeToDetach?: boolean },
): NodeState {
  const node = view.nodes.get(volumeOnNode.node);
  const declared = held?.safeToDetach && !node?.ready ? 'declared-safe' : undefined;
  // A kubelet reports a disk in use while it only waits for it. A Ready one soon takes that back, and a dead one never.
  const onlyWaited = !node?.ready && view.memory?.wasNeverListed(volumeOnNode) === true;
  if (node)
    return {
      node,
      ready: node.ready,
      fence: node.fenced ? 'out-of-service' : declared,
      mayBeMounted: node.inUse.has(volumeOnNode.disk) && !onlyWaited,
      changedAt: changedAt(node),
    };

  // Only the state in which the Node was seen to be deleted counts. Failing that, the disk may still be mounted.
  const deletion = view.nodes.recentlyDeleted.get(volumeOnNode.node);
  const last = deletion?.final ? deletion.last : undefined;
  // A Node that was made again after the record was written is not the one that the record describes.
  const describesIt =
    (held?.record?.nodeDeletedAt ?? 0) > (deletion?.last.createdAt ?? -Infinity) + CREATION_ROUNDING_MS;
  const recorded = describesIt ? held?.record?.nodeLastSeen : undefined;
  const lastSeen = last ? finalState(last, volumeOnNode.disk) : (recorded ?? 'in-use');
  const knownSince = view.memory ? view.memory.nodeDeletedAt(volumeOnNode) : held?.record?.nodeDeletedAt;
  const deletedAt = Math.max(deletion?.at ?? 0, knownSince ?? 0) || (view.memory?.startedAt() ?? now);
  return {
    node,
    ready: false,
    fence: lastSeen === 'fenced' ? 'out-of-service' : declared,
    mayBeMounted: lastSeen !== 'unused' && !onlyWaited,
    deletedAt,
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

/** The class's annotation as it is now, or as it last was if the class is gone. */
export function policyOf(
  view: AttachView,
  className: string,
  record: AttachmentRecord | undefined,
): string | undefined {
  const storageClass = view.classes.get(className);
  if (storageClass) return storageClass.forceDetachAfter;
  const deletion = view.classes.recentlyDeleted.get(className);
  if (!deletion) return record ? record.forceDetachAfter : view.recordedPolicy?.(className);
  const { forceDetachAfter: seen } = deletion.last;
  // If the deletion was only inferred, another leader may have recorded a later value than this process saw.
  const recordIsSafer = !deletion.final && record && timeoutOf(view, record.forceDetachAfter) > timeoutOf(view, seen);
  return recordIsSafer ? record.forceDetachAfter : seen;
}

export function longerPolicy(policy: string, other = policy): string {
  return (parsePolicy(other) ?? Infinity) > (parsePolicy(policy) ?? Infinity) ? other : policy;
}

/** The force-detach timeout of a class. A value that may be out of date can lengthen the default, and never shorten it. */
export function timeoutFor(view: AttachView, className: string, record: AttachmentRecord | undefined): number {
  const timeout = timeoutOf(view, policyOf(view, className, record));
  const isFirstHand = view.classes.get(className) !== undefined || view.classes.recentlyDeleted.get(className)?.final;
  return isFirstHand ? timeout : Math.max(timeout, timeoutOf(view, undefined));
}
