import { sameRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { claimsOfDisk, needsAttach, orphanedUsers, usesOfDisk, usesOfPod, type Use } from './demand.ts';
import { isLive, mayStillRun, policyOf, standingOf, timeoutFor, type Standing } from './failover.ts';
import { podsByNode, volumesByDisk, type AttachView, type Pair } from './view.ts';

/** Everything that the rules need to know about one pair. */
export interface Facts {
  readonly view: AttachView;
  readonly pair: Pair;
  readonly now: number;
  readonly standing: Standing;
  readonly listed: boolean;
  readonly uses: readonly Use[];
  /** The live pods that keep an attached disk where it is: those of `uses`, or else orphaned or Terminating users. */
  readonly keepers: readonly Pod[];
  readonly stored: AttachmentRecord | undefined;
  /** What the record should say now. */
  readonly record: AttachmentRecord;
}

export function gather(
  view: AttachView,
  pair: Pair,
  now: number,
  held: { record: AttachmentRecord | undefined; attachment?: Attachment } | undefined,
): Facts {
  const { record: stored, attachment } = held ?? {};
  const standing = standingOf(view, pair, now, {
    record: attachment && stored,
    safeToDetach: attachment?.safeToDetach,
  });
  // If the driver turns out to need no attach, an attachment that never completed and is not mounted serves no pod.
  const serves =
    needsAttach(view, pair.disk) ||
    attachment?.attached === true ||
    (attachment !== undefined && standing.mayBeMounted);
  const uses = serves ? usesOfDisk(view, pair.disk, pair.node).filter(({ pod }) => isLive(pod, standing)) : [];
  const knownClaims = held && uses.length === 0 ? claimsOfDisk(view, pair.disk, stored, attachment?.volumeName) : [];
  const orphans =
    held && serves && uses.length === 0
      ? orphanedUsers(view, pair, stored, knownClaims).filter(({ pod }) => isLive(pod, standing))
      : [];
  const users = (uses.length ? uses : orphans).map(({ pod }) => pod);
  const keepers = held && users.length === 0 ? terminatingUsers(view, pair, standing, stored) : users;

  const named = view.volumes.get(attachment?.volumeName ?? '');
  const volume =
    named?.disk === pair.disk
      ? named
      : (uses[0]?.volume ?? (stored ? undefined : view.volumes.by(volumesByDisk, pair.disk)[0]));
  const className = volume?.className ?? stored?.className ?? '';
  const isStranded = keepers.length === 0 && !standing.ready && standing.mayBeMounted;
  const { claims, pods } = usersToRecord(view, stored, stored ? uses : [...uses, ...orphans], knownClaims);
  const record: AttachmentRecord = {
    disk: pair.disk,
    manyNodes: uses.length
      ? uses.every((use) => use.manyNodes)
      : (stored?.manyNodes ?? volume?.source.manyNodes ?? false),
    claims,
    pods,
    className,
    forceDetachAfter: policyOf(view, className, stored),
    strandedSince: isStranded ? timerStart(view, pair, standing, stored, now) : undefined,
    nodeDeletedAt: standing.deletedAt,
    nodeLastSeen: standing.lastSeen,
  };
  return {
    view,
    pair,
    now,
    standing,
    uses,
    keepers,
    stored,
    record,
    listed: standing.node?.attached.has(pair.disk) ?? false,
  };
}

function timerStart(view: AttachView, pair: Pair, standing: Standing, stored: Facts['stored'], now: number): number {
  if (view.memory) return view.memory.strandedSince(pair) ?? now;
  // `explain` has only the objects. The Node's own times catch a recovery that the record has missed.
  return Math.max(stored?.strandedSince ?? now, standing.changedAt);
}

/** When the disk may be taken from its unreachable node by force. Infinity if no timer runs, or the policy is never. */
export const forceDetachAt = ({ view, record }: Facts): number =>
  (record.strandedSince ?? Infinity) + timeoutFor(view, record.className, record);

function terminatingUsers(
  view: AttachView,
  { node, disk }: Pair,
  standing: Standing,
  stored?: AttachmentRecord,
): Pod[] {
  if (standing.ready || standing.fence || !standing.mayBeMounted) return [];
  const isUser = (pod: Pod): boolean =>
    stored?.pods.includes(pod.uid) === true || usesOfPod(view, pod).some((use) => use.disk === disk);
  return view.pods.by(podsByNode, node).filter((pod) => pod.terminated && mayStillRun(pod) && isUser(pod));
}

/** The lists change only when a new user arrives, so that a pod's departure costs no write. */
function usersToRecord(
  view: AttachView,
  stored: AttachmentRecord | undefined,
  users: readonly { pod: Pod; claimKey?: string }[],
  knownClaims: readonly string[],
) {
  const isKnown = ({ pod, claimKey }: (typeof users)[number]): boolean =>
    !claimKey || (stored?.pods.includes(pod.uid) === true && stored.claims.includes(claimKey));
  if (stored && users.every(isKnown)) return { claims: stored.claims, pods: stored.pods };
  const remaining = (stored?.claims ?? []).flatMap((claimKey) =>
    view.pods.by(podsByClaim, claimKey).flatMap((pod) => (stored?.pods.includes(pod.uid) ? { pod, claimKey } : [])),
  );
  const all = [...remaining, ...users].flatMap(({ pod, claimKey }) => (claimKey ? { uid: pod.uid, claimKey } : []));
  return {
    claims: [...new Set([...knownClaims, ...all.map(({ claimKey }) => claimKey)])].sort(),
    pods: [...new Set(all.map(({ uid }) => uid))].sort(),
  };
}

export const recordIsDue = ({ view, stored, record }: Facts): boolean =>
  view.keepsRecords === true && !(stored && sameRecord(stored, record));
