import { normal, warning, type Event } from '../../pkg/model/decision.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import { hasStoredWait, isSameRecord, keptRecordOf } from '../../pkg/model/kept-record.ts';
import { formatTime, keyOf, timeOf } from '../../pkg/model/meta.ts';
import { KEEP_DELETED_FOR, KEPT, KEPT_SINCE, KEPT_UNTIL } from '../../pkg/model/names.ts';
import { PERSISTENT_VOLUMES as VOLUMES } from '../../pkg/model/resources.ts';
import type { ClaimRef, Volume } from '../../pkg/model/volume.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import type { KeepAction, VolumeDecision } from './actions.ts';
import { SERVER_TIME_TOPIC, type BinderView } from './view.ts';

/**
 * A provisioner deletes only what is Released. So a volume whose claim has gone is kept by leaving its phase, its
 * claimRef and its reclaim policy as they are. The old claim's UID in the claimRef keeps every other claim off it.
 */

export type KeepView = Pick<BinderView, 'claims' | 'classes' | 'keeping'>;

/** The wait of a volume whose claim has gone. The times are by the API server's clock. */
export interface Kept {
  readonly claimRef: ClaimRef;
  /** The value of keep-deleted-for that applies. */
  readonly keepFor: string;
  readonly since: number;
  /** Infinity for `never`, and for a duration or a deadline that cannot be read. */
  readonly until: number;
  /** False until the binder has seen that the claim is gone. The times are then those of a wait that began now. */
  readonly hasBegun: boolean;
}

const LONGEST_GRACE_MS = 3_600_000;

/** Times are stored in whole seconds, and rounding down would shorten a wait. */
const nextSecond = (time: number): number => Math.floor(time / 1000) * 1000 + 1000;

/** Names one deletion, so that its times never count for a later one, or for a volume that was made from a backup. */
const deletionOf = ({ uid, claimRef }: Volume): string => `${uid}/${claimRef?.uid ?? ''}`;

const serverTime = (view: KeepView, now: number): number => view.keeping?.serverTime() ?? now;

const isReleased = ({ phase }: Volume): boolean => phase === 'Released' || phase === 'Failed';

const hasLostClaim = (view: KeepView, { claimRef }: Volume): boolean =>
  Boolean(claimRef?.uid) && view.claims.get(claimRef ? keyOf(claimRef) : '')?.uid !== claimRef?.uid;

/** The class's value of keep-deleted-for, or the volume's copy of it where the class no longer tells. */
export function keepForOf(view: KeepView, volume: Volume): string | undefined {
  const copy = keptRecordOf(volume)[KEEP_DELETED_FOR];
  const storageClass = view.classes.get(volume.className);
  if (!storageClass) return copy ?? view.classes.recentlyDeleted.get(volume.className)?.last.keepDeletedFor;
  if (storageClass.keepDeletedFor !== undefined) return storageClass.keepDeletedFor;
  // The rollback or reinstall that took the claim may also have brought back a class without the annotation.
  return copy !== undefined && parsePolicy(copy) !== undefined && hasLostClaim(view, volume) ? copy : undefined;
}

const dueAfter = (since: number, duration: number): number => since + Math.ceil(duration / 1000) * 1000;

/**
 * The stored deadline, if it is later than the record's own duration gives. Someone has then asked for more time, which
 * no change to the class and no restore may take back. One that is no time, such as `never` or `30d`, has no end.
 */
function postponedTo(volume: Volume): number | undefined {
  const record = keptRecordOf(volume);
  if (record[KEPT] !== deletionOf(volume) || record[KEPT_UNTIL] === undefined) return undefined;
  const until = timeOf(record[KEPT_UNTIL]) ?? Infinity;
  const due = dueAfter(timeOf(record[KEPT_SINCE]) ?? 0, parsePolicy(record[KEEP_DELETED_FOR] ?? '0s') ?? Infinity);
  return until === Infinity || until > due ? until : undefined;
}

/** The volume's wait, even if that is over. */
export function waitOf(view: KeepView, volume: Volume, now: number): Kept | undefined {
  const { claimRef, reclaimPolicy, deletedAt } = volume;
  if (!claimRef || reclaimPolicy === 'Retain' || deletedAt !== undefined || isReleased(volume)) return undefined;
  const keepFor = keepForOf(view, volume);
  if (keepFor === undefined || !hasLostClaim(view, volume)) return undefined;
  const duration = parsePolicy(keepFor) ?? Infinity;
  if (duration === 0) return undefined;

  const record = keptRecordOf(volume);
  const { restoredAt = -Infinity, leadingSince = -Infinity } = view.keeping?.times() ?? {};
  const storedSince = record[KEPT] === deletionOf(volume) ? timeOf(record[KEPT_SINCE]) : undefined;
  // The volume may have been brought back and used since the etcd snapshot was taken, so a restore starts the wait again.
  const hasBegun = storedSince !== undefined && storedSince >= restoredAt;
  const since = hasBegun ? storedSince : nextSecond(serverTime(view, now));
  const due = Math.max(dueAfter(since, duration), postponedTo(volume) ?? 0);
  // A deadline that passed while no binder led may come from a restore that this process did not see. Leave time to notice.
  const until = due < leadingSince ? nextSecond(leadingSince + Math.min(duration / 10, LONGEST_GRACE_MS)) : due;
  return { claimRef, keepFor, since, until, hasBegun };
}

/** Whether the volume is kept after its claim's deletion, and until when. The view must know whether that claim exists. */
export function keptVolume(view: KeepView, volume: Volume, now: number): Kept | undefined {
  const kept = waitOf(view, volume, now);
  return kept && serverTime(view, now) < kept.until ? kept : undefined;
}

export const unreadableKeepFor = (value: string): string =>
  `${KEEP_DELETED_FOR} is ${JSON.stringify(value.slice(0, 128))}, which is neither a duration, such as 72h, nor never`;

export function describeKept(volume: Volume, { claimRef, keepFor, until }: Kept): string {
  const gone = `claim ${keyOf(claimRef)} is gone, and the volume keeps its data (${volume.capacity.text})`;
  if (parsePolicy(keepFor) === undefined) return `${gone} until this is fixed: ${unreadableKeepFor(keepFor)}`;
  if (until === Infinity) return `${gone} until the PersistentVolume is deleted`;
  return `${gone} until ${formatTime(until)}. Its reclaim policy ${volume.reclaimPolicy} applies then`;
}

const store = (volume: Volume, record: StringMap): KeepAction | undefined =>
  isSameRecord(keptRecordOf(volume), record)
    ? undefined
    : { kind: 'record-keeping', bookkeeping: true, volume, record };

function eventOf(volume: Volume, kept: Kept): Event {
  const message = `${describeKept(volume, kept)}. To bring it back: kubectl volumes explain pv/${volume.name}`;
  return parsePolicy(kept.keepFor) === undefined
    ? warning(VOLUMES, volume, 'InvalidKeepDeletedPolicy', message)
    : normal(VOLUMES, volume, 'KeptAfterDeletion', message);
}

/** Undefined if the volume is not kept, or no longer. */
export function decideKept(view: KeepView, volume: Volume, now: number): VolumeDecision | undefined {
  const kept = waitOf(view, volume, now);
  // The chart's policy refuses the release until the stored deadline, so one that no longer applies is withdrawn first.
  if (!kept) {
    const isWithdrawn = hasStoredWait(volume) && volume.deletedAt === undefined && !isReleased(volume);
    return isWithdrawn && hasLostClaim(view, volume) ? decideCopy(view, volume) : undefined;
  }
  // Where the duration has no end, no deadline is stored. It would pass for a postponement once the duration is fixed.
  const hasDeadline = kept.until !== Infinity || postponedTo(volume) !== undefined;
  const action = store(volume, {
    [KEEP_DELETED_FOR]: kept.keepFor,
    [KEPT]: deletionOf(volume),
    [KEPT_SINCE]: formatTime(kept.since),
    ...(hasDeadline && { [KEPT_UNTIL]: kept.until === Infinity ? 'never' : formatTime(kept.until) }),
  });
  if (action) return { action };
  const ahead = serverTime(view, now) - now;
  if (kept.until <= now + ahead) return undefined;
  return {
    wait: {
      reason: 'KeptAfterDeletion',
      message: describeKept(volume, kept),
      since: kept.since - ahead,
      until: kept.until === Infinity ? undefined : kept.until - ahead,
      wakeOn: [SERVER_TIME_TOPIC],
    },
    events: [eventOf(volume, kept)],
  };
}

/**
 * For a volume that is not kept. It gets a copy of its class's value, because the class may be deleted together with
 * the claim while no binder runs. The times of a wait that was called off are removed.
 */
export function decideCopy(view: KeepView, volume: Volume): VolumeDecision | undefined {
  // Until it is Bound, a write would collide with those that bind it.
  const isDue = volume.phase === 'Bound' || hasStoredWait(volume);
  const isBeingReclaimed = isReleased(volume) && volume.reclaimPolicy !== 'Retain';
  if (!isDue || isBeingReclaimed || volume.deletedAt !== undefined) return undefined;
  const keepFor = keepForOf(view, volume);
  const action = store(volume, keepFor === undefined ? {} : { [KEEP_DELETED_FOR]: keepFor });
  return action && { action };
}
