import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { timeoutEndsAt } from '../../pkg/model/brake.ts';
import { leastOwnWatch, timeoutOf } from '../../pkg/model/detach-policy.ts';
import type { AttachView } from './view.ts';

/** The force-detach timeout: how long it is for a disk, and how far it has got. */

type StoredPolicy = Pick<AttachmentRecord, 'forceDetachAfter'>;

const CHECKPOINTS = 5;
const MIN_CHECKPOINT_MS = 1000;

/** The class's annotation as it is now, or as it last was if the class is gone. */
export function policyOf(view: AttachView, className: string, record: StoredPolicy | undefined): string | undefined {
  const storageClass = view.classes.get(className);
  if (storageClass) return storageClass.forceDetachAfter;
  const deletion = view.classes.recentlyDeleted.get(className);
  if (!deletion) return record ? record.forceDetachAfter : view.recordedPolicy?.(className);
  const { forceDetachAfter: seen } = deletion.last;
  // If the class's deletion was only inferred, we may have missed a last edit to `never`. Take the longer timeout.
  const recordIsSafer = !deletion.final && record && timeoutOf(view, record.forceDetachAfter) > timeoutOf(view, seen);
  return recordIsSafer ? record.forceDetachAfter : seen;
}

/**
 * `cutsOff` says that the node cannot write after a detach: the driver sees to that, or the Node is deleted.
 * A policy that may be out of date can lengthen the default, and never shorten it.
 */
export function timeoutFor(
  view: AttachView,
  className: string,
  record: StoredPolicy | undefined,
  cutsOff: boolean,
): number {
  const timeout = timeoutOf(view, policyOf(view, className, record), cutsOff);
  const isFirstHand = view.classes.get(className) !== undefined || view.classes.recentlyDeleted.get(className)?.final;
  return isFirstHand ? timeout : Math.max(timeout, timeoutOf(view, undefined, cutsOff));
}

/** The start of a deleted Node's timeout. What an earlier leader stored does not count, since nobody may have led since. */
export const goneSince = ({ memory }: AttachView, deletedAt: number): number =>
  Math.max(deletedAt, memory?.startedAt() ?? 0);

/** The most of a timeout that one leader may pass on to the next. */
export const inheritableMs = (timeoutMs: number): number => timeoutMs - leastOwnWatch(timeoutMs);

/** A running timeout: the disk is unwanted, and may be mounted on a node that is NotReady or gone. */
export interface Countdown {
  readonly since: number;
  readonly timeoutMs: number;
  /** When the disk may be taken by force. Infinity if the policy or the brake forbids that. */
  readonly deadline: number;
  /** For the record. It grows in a few steps, since each is a write. */
  readonly watchedMs?: number;
  readonly nextCheckpoint?: number;
}

export function countdownOf(view: AttachView, since: number, timeoutMs: number, now: number): Countdown {
  const deadline = timeoutEndsAt(view.brake, since, timeoutMs);
  if (deadline === Infinity) return { since, timeoutMs, deadline };
  // Counted back from the deadline, so that a new leader does not cut short the time that follows the brake's release.
  const start = deadline - timeoutMs;
  const most = inheritableMs(timeoutMs);
  const stepMs = Math.max(Math.ceil(most / CHECKPOINTS), MIN_CHECKPOINT_MS);
  const watchedMs = Math.min(Math.floor((now - start) / stepMs) * stepMs, most);
  const nextCheckpoint = watchedMs < most ? start + watchedMs + stepMs : undefined;
  return { since, timeoutMs, deadline, watchedMs: watchedMs > 0 ? watchedMs : undefined, nextCheckpoint };
}
