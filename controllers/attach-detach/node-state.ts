import type { AttachmentRecord, LastSeen } from '../../pkg/model/attachment-record.ts';
import { parseDuration } from '../../pkg/model/duration.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

export type ForceCause = 'out-of-service' | 'timeout' | 'declared-safe';

/** What is known about a node, as far as one disk on it is concerned. */
export interface NodeState {
  /** Undefined if the Node is gone. */
  readonly node: Node | undefined;
  readonly ready: boolean;
  /** Why the node is known to do no more I/O, if it is. */
  readonly fence: Exclude<ForceCause, 'timeout'> | undefined;
  readonly mayBeMounted: boolean;
  readonly deletedAt?: number;
  readonly lastSeen?: LastSeen;
  /** The last time at which the Node itself shows that it was Ready, or new. */
  readonly changedAt: number;
}

const CREATION_ROUNDING_MS = 1000;

/** The last time at which the Node itself shows that it was Ready, or new. */
export const changedAt = ({ readyChangedAt = 0, createdAt }: Node): number => Math.max(readyChangedAt, createdAt);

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
  if (node)
    return {
      node,
      ready: node.ready,
      fence: node.fenced ? 'out-of-service' : declared,
      mayBeMounted: node.inUse.has(volumeOnNode.disk),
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
  const deletedAt = Math.max(deletion?.at ?? 0, knownSince ?? 0) || now;
  return {
    node,
    ready: false,
    fence: lastSeen === 'fenced' ? 'out-of-service' : declared,
    mayBeMounted: lastSeen !== 'unused',
    deletedAt,
    lastSeen,
    changedAt: deletion ? changedAt(deletion.last) : 0,
  };
}

/** A Terminating pod on a dead node never finishes by itself. It lets go when it is force-deleted or the node is fenced. */
export function isLive(pod: Pod, { ready, fence }: NodeState): boolean {
  return ready || pod.deletedAt === undefined || !(pod.shutDown || fence);
}

/**
 * A pod that is being deleted and shows no running container counts as finished. But a dead node's last report may be
 * older than the start of the containers, so there it holds its volumes as any other Terminating pod does.
 */
export function mayStillRun({ terminated, shutDown, phase }: Pod): boolean {
  return !terminated || !(shutDown || phase === 'Succeeded' || phase === 'Failed');
}

/** A force-detach-after value in milliseconds, with Infinity for `never`. Undefined if it cannot be read. */
export function parsePolicy(value: string): number | undefined {
  const text = value.trim().toLowerCase();
  if (text === 'never') return Infinity;
  // Elsewhere `1M` is a month, and reading it as a minute would pull a disk early.
  if (/\dM(?![sS])/.test(value)) return undefined;
  try {
    const ms = parseDuration(text);
    return ms >= 0 ? ms : undefined;
  } catch {
    return undefined;
  }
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

function timeoutOf(view: AttachView, policy: string | undefined): number {
  if (view.forceDetachAfterMs === 'disabled') return Infinity;
  return policy === undefined ? view.forceDetachAfterMs : (parsePolicy(policy) ?? Infinity);
}
