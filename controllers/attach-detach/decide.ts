import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { SETTLED, warning, type Decision, type Wait } from '../../pkg/model/decision.ts';
import { attachmentName, isDirectDisk, parseCsiDisk } from '../../pkg/model/disk.ts';
import { formatTime, keyOf } from '../../pkg/model/meta.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { decideExclusion, type Holder } from './decide-exclusion.ts';
import { gather, recordIsDue, type Facts } from './decide-facts.ts';
import { identify, type Use } from './demand.ts';
import { clockStart, timeoutOf, type ForceCause } from './failover.ts';
import { claimTopic, type AttachView, type Pair, type WriteKind } from './view.ts';

export type PairAction = { readonly pair: Pair } & (
  | {
      readonly kind: 'attach';
      readonly name: string;
      readonly driver: string;
      readonly use: Use;
      readonly record: AttachmentRecord;
      readonly overridden: readonly Holder[];
    }
  | {
      readonly kind: 'record';
      readonly bookkeeping: true;
      readonly attachment: Attachment;
      readonly record: AttachmentRecord;
      /** Takes back an operator's declaration that the attachment is safe to detach. */
      readonly revokes: boolean;
    }
  | { readonly kind: 'detach'; readonly attachment: Attachment; readonly force: ForceCause | undefined }
  /** A write with an unknown outcome can no longer take effect: read what became of it. */
  | { readonly kind: 'settle'; readonly write: WriteKind; readonly until: number }
);

/** A change to the node's `volumesAttached`. For iSCSI and Fibre Channel it carries the record as well. */
export type EntryChange = { readonly disk: string } & (
  | { readonly change: 'add'; readonly uses: readonly Use[]; readonly record?: AttachmentRecord }
  | { readonly change: 'record'; readonly record: AttachmentRecord }
  | { readonly change: 'remove'; readonly force?: ForceCause }
);

export type PairWaitReason =
  | 'Attaching'
  | 'AttachFailed'
  | 'AttachedElsewhere'
  | 'NodeMissing'
  | 'HeldByPod'
  | 'PodOnDeadNode'
  | 'WaitingForUnmount'
  | 'NodeUnreachable'
  | 'Detaching'
  | 'DetachFailed'
  | 'OutcomeUnknown';

export type PairDecision = Decision<PairAction, PairWaitReason> & {
  /** Made by the node's own loop, in one write with the node's other changes. */
  readonly entry?: EntryChange;
  /** With `AttachedElsewhere`: what has the disk. */
  readonly holders?: readonly Holder[];
};

/** After this long without a word from the attacher, the pod is told. */
const ATTACH_PATIENCE_MS = 120_000;

/** Decides one disk on one node. docs/safety.md states the invariants that these rules keep. */
export function decidePair(view: AttachView, pair: Pair, now: number): PairDecision {
  const node = view.nodes.get(pair.node);
  const csi = parseCsiDisk(pair.disk);
  if (!csi) {
    if (!isDirectDisk(pair.disk)) return SETTLED;
    const record = node?.records.find(({ disk }) => disk === pair.disk);
    if (node && !node.managed && !record) return awaitOutcome({ view, pair, now }, 'report') ?? SETTLED;
    const isHeld = record ?? node?.attached.includes(pair.disk);
    const facts = gather(view, pair, now, isHeld ? { record } : undefined);
    return isHeld
      ? decideDirect(facts)
      : decideUnattached(facts, () => ({
          entry: { change: 'add', disk: pair.disk, uses: facts.uses, record: facts.record },
        }));
  }

  const name = attachmentName(csi, pair.node);
  const attachment = view.attachments.get(name);
  // On an unmanaged node the kubelet makes and removes attachments itself.
  if (node && !node.managed && !attachment?.record) return awaitOutcome({ view, pair, now }, 'attach') ?? SETTLED;
  const facts = gather(view, pair, now, attachment && { attachment, record: attachment.record });
  const removal = facts.listed ? ({ change: 'remove', disk: pair.disk } as const) : undefined;
  if (!attachment) {
    const attach = (use: Use, overridden: readonly Holder[]): PairDecision => ({
      action: { kind: 'attach', pair, name, driver: csi.driver, use, record: facts.record, overridden },
    });
    const decision = decideUnattached(facts, attach);
    return removal ? { ...decision, entry: removal } : decision;
  }

  const decision = decideAttachment(facts, attachment);
  const entry = attachment.attached && attachment.deletedAt === undefined ? decision.entry : removal;
  // A declaration speaks of one outage. Left in place, it would pull the disk at the node's next moment of NotReady.
  const revokes = view.keepsRecords === true && attachment.safeToDetach && facts.standing.ready;
  if (!recordIsDue(facts) && !revokes) return { ...decision, entry };
  // If only the node's own lists tell which disk this is, that must be on record before they change.
  const identity = identify(view, attachment);
  const mustComeFirst = identity.owner !== 'kubernetes' || identity.onlyNodeTells === true;
  if (!mustComeFirst && (decision.action || decision.entry?.change === 'remove')) return { ...decision, entry };
  const action = { kind: 'record', bookkeeping: true, pair, attachment, record: facts.record, revokes } as const;
  return { ...decision, action, entry: mustComeFirst && entry?.change === 'remove' ? undefined : entry };
}

/** Waits until a write of this kind is known to have taken effect or not. */
function awaitOutcome(
  { view, pair, now }: Pick<Facts, 'view' | 'pair' | 'now'>,
  write: WriteKind,
): PairDecision | undefined {
  const until = view.unsettled?.until(write, pair);
  if (until === undefined) return undefined;
  if (until <= now) return { action: { kind: 'settle', pair, write, until } };
  const isOpen = until === Infinity;
  return {
    wait: {
      reason: 'OutcomeUnknown',
      message: `an earlier request to ${write} has had no answer and may still take effect`,
      until: isOpen ? undefined : until,
      routine: isOpen,
    },
  };
}

function decideUnattached(
  facts: Facts,
  attach: (use: Use, overridden: readonly Holder[]) => PairDecision,
): PairDecision {
  const { view, pair, uses, standing, now } = facts;
  const outcome = awaitOutcome(facts, 'attach') ?? awaitOutcome(facts, 'report');
  const [use] = uses;
  if (!use) return outcome ?? SETTLED;
  if (!standing.node)
    return (
      outcome ?? {
        wait: {
          reason: 'NodeMissing',
          message: `pod ${keyOf(use.pod)} is bound to node ${pair.node}, which does not exist`,
        },
      }
    );
  const exclusion = decideExclusion(view, pair, uses, now);
  if (exclusion.blocked)
    return outcome ?? { wait: exclusion.wait, notices: exclusion.notices, holders: exclusion.holders };
  return attach(use, exclusion.overridden);
}

function decideDirect(facts: Facts): PairDecision {
  const { pair, keepers, uses, record, listed } = facts;
  const { disk } = pair;
  if (keepers.length && !listed) return { entry: { change: 'add', disk, uses, record } };
  const release = keepers.length ? { wait: whyKept(facts) } : decideRelease(facts);
  if ('force' in release) return { entry: { change: 'remove', disk, force: release.force } };
  return { wait: release.wait, entry: recordIsDue(facts) ? { change: 'record', disk, record } : undefined };
}

function decideAttachment(facts: Facts, attachment: Attachment): PairDecision {
  const { pair, keepers, uses, listed, standing } = facts;
  if (attachment.deletedAt !== undefined) return decideDeleting(facts, attachment, attachment.deletedAt);
  if (keepers.length) {
    // While a delete may still land, the disk must not be offered to the kubelet.
    const outcome = awaitOutcome(facts, 'detach');
    if (outcome) return outcome;
    if (!attachment.attached) return decideAttaching(facts, attachment);
    return {
      wait: whyKept(facts),
      entry: listed || !standing.node ? undefined : { change: 'add', disk: pair.disk, uses },
    };
  }
  const release = decideRelease(facts);
  if ('wait' in release) return release;
  if (listed) return { entry: { change: 'remove', disk: pair.disk } };
  return awaitOutcome(facts, 'report') ?? { action: { kind: 'detach', pair, attachment, force: release.force } };
}

const attachFailed = (uses: readonly Use[], why: string) =>
  uses.map(({ pod, name }) =>
    warning(PODS, pod, 'FailedAttachVolume', `AttachVolume.Attach failed for volume "${name}" : ${why}`),
  );

/** A detach cannot be called off. A pod that has come back gets a new attachment afterwards. */
function decideDeleting({ uses, pair }: Facts, { detachError, driver }: Attachment, since: number): PairDecision {
  if (detachError === undefined) {
    const wait = {
      reason: 'Detaching',
      message: `waiting for the attacher of ${driver} to detach it from node ${pair.node}`,
      since,
      routine: true,
    } as const;
    return { wait, notices: attachFailed(uses, 'volume attachment is being deleted') };
  }
  const message = `driver ${driver} fails to detach it from node ${pair.node}: ${detachError}`;
  return {
    wait: { reason: 'DetachFailed', message, since },
    notices: attachFailed(uses, `volume attachment is being deleted, and ${message}`),
  };
}

/** A pod can keep a disk through a claim that the record does not name, and its leaving must end the wait too. */
const claimTopics = ({ record, keepers }: Facts): string[] =>
  [...new Set([...record.claims, ...keepers.flatMap(({ claims }) => claims)])].map(claimTopic);

function decideAttaching(facts: Facts, { attachError, driver, createdAt: since }: Attachment): PairDecision {
  const { uses, now } = facts;
  const wakeOn = claimTopics(facts);
  if (attachError !== undefined)
    return {
      wait: { reason: 'AttachFailed', message: `driver ${driver} fails to attach it: ${attachError}`, since, wakeOn },
      notices: attachFailed(uses, attachError),
    };
  const message = `waiting for external-attacher of ${driver} CSI driver to attach the volume`;
  if (now < since + ATTACH_PATIENCE_MS)
    return { wait: { reason: 'Attaching', message, since, until: since + ATTACH_PATIENCE_MS, wakeOn, routine: true } };
  return {
    wait: { reason: 'Attaching', message, since, wakeOn },
    notices: attachFailed(uses, `timed out ${message}. Check that it is running`),
  };
}

/** Why a disk stays attached, if that is worth an operator's attention. */
function whyKept(facts: Facts): Wait<PairWaitReason> | undefined {
  const { keepers, uses, standing, pair } = facts;
  const names = (): string => [...new Set(keepers.map(keyOf))].join(', ');
  const wakeOn = claimTopics(facts);
  if (!standing.ready && keepers.every((pod) => pod.deletedAt !== undefined)) {
    const message = `pod ${names()} is Terminating on node ${pair.node}, which is ${standing.node ? 'NotReady' : 'gone'}. It holds the volume until it is force-deleted or the node is fenced`;
    return { reason: 'PodOnDeadNode', message, wakeOn };
  }
  return uses.length
    ? undefined
    : {
        reason: 'HeldByPod',
        message: `its claim or PersistentVolume is gone or has changed, but pod ${names()} may still use it`,
        wakeOn,
      };
}

/** Whether an unwanted disk may leave its node now, and by what force. */
function decideRelease({
  view,
  pair,
  standing,
  record,
  now,
}: Facts): { force: ForceCause | undefined } | { wait: Wait<PairWaitReason> } {
  if (!standing.mayBeMounted) return { force: undefined };
  if (standing.fence) return { force: standing.fence };
  const wakeOn = record.claims.map(claimTopic);
  if (record.strandedSince === undefined)
    return {
      wait: {
        reason: 'WaitingForUnmount',
        message: `node ${pair.node} still lists it in volumesInUse`,
        wakeOn,
        routine: true,
      },
    };
  const since = clockStart(record.strandedSince, standing);
  const deadline = since + timeoutOf(view, record.forceDetachAfter);
  if (deadline <= now) return { force: 'timeout' };
  const until = Number.isFinite(deadline) ? deadline : undefined;
  const then =
    until === undefined
      ? 'Its policy is never to detach by force'
      : `It will be detached by force at ${formatTime(until)}`;
  return {
    wait: {
      reason: 'NodeUnreachable',
      message: `node ${pair.node} is ${standing.node ? 'NotReady' : 'gone'} and may still have it mounted. ${then}`,
      since,
      until,
      wakeOn,
    },
  };
}
