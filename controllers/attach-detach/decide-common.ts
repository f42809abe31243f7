import { SETTLED, warning, type Notice, type Wait } from '../../pkg/model/decision.ts';
import { formatTime, keyOf } from '../../pkg/model/meta.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { Holder, PairDecision, PairWaitReason } from './actions.ts';
import { decideExclusion } from './decide-exclusion.ts';
import { forceDetachAt, type Facts } from './decide-facts.ts';
import type { Use } from './demand.ts';
import type { ForceCause } from './failover.ts';
import { claimTopic, type WriteKind } from './view.ts';

/** The rules that hold for CSI disks and for iSCSI and Fibre Channel ones alike. */

export const attachFailed = (uses: readonly Use[], why: string): Notice[] =>
  uses.map(({ pod, name }) =>
    warning(PODS, pod, 'FailedAttachVolume', `AttachVolume.Attach failed for volume "${name}" : ${why}`),
  );

/** Waits until a write of this kind is known to have taken effect or not. */
export function awaitOutcome(
  { view, pair, now }: Pick<Facts, 'view' | 'pair' | 'now'>,
  write: WriteKind,
): PairDecision | undefined {
  const until = view.unsettled?.until(write, pair);
  if (until === undefined) return undefined;
  if (until <= now) return { action: { kind: 'settle', pair, write, until } };
  const message = `an earlier request to ${write} has had no answer and may still take effect`;
  const isStillOpen = until === Infinity;
  return { wait: { reason: 'OutcomeUnknown', message, until: isStillOpen ? undefined : until, routine: isStillOpen } };
}

/** For a node that does not have the disk. `attach` is called if it should get it now. */
export function decideUnattached(
  facts: Facts,
  attach: (use: Use, overridden: readonly Holder[]) => PairDecision,
): PairDecision {
  const { pair, uses, standing } = facts;
  const unlessUncertain = (decision: PairDecision): PairDecision =>
    awaitOutcome(facts, 'attach') ?? awaitOutcome(facts, 'report') ?? decision;
  const [use] = uses;
  if (!use) return unlessUncertain(SETTLED);
  if (!standing.node) {
    const message = `pod ${keyOf(use.pod)} is bound to node ${pair.node}, which does not exist`;
    return unlessUncertain({ wait: { reason: 'NodeMissing', message } });
  }
  const exclusion = decideExclusion(facts);
  return 'blocked' in exclusion ? unlessUncertain(exclusion.blocked) : attach(use, exclusion.overridden);
}

/** A pod can keep a disk through a claim that the record does not name, and its leaving must end the wait too. */
export const claimTopics = ({ record, keepers, uses }: Facts): string[] => {
  const others = uses.length ? [] : keepers.flatMap(({ claims }) => claims);
  return [...new Set([...record.claims, ...others])].map(claimTopic);
};

/** Why a disk stays attached, if that is worth an operator's attention. */
export function whyKept(facts: Facts): Wait<PairWaitReason> | undefined {
  const { keepers, uses, standing, pair } = facts;
  const names = (): string => [...new Set(keepers.map(keyOf))].join(', ');
  if (!standing.ready && keepers.every((pod) => pod.deletedAt !== undefined)) {
    const message = `pod ${names()} is Terminating on node ${pair.node}, which is ${standing.node ? 'NotReady' : 'gone'}. It holds the volume until it is force-deleted or the node is fenced`;
    return { reason: 'PodOnDeadNode', message, wakeOn: claimTopics(facts) };
  }
  if (uses.length) return undefined;
  const message = `its claim or PersistentVolume is gone or has changed, but pod ${names()} may still use it`;
  return { reason: 'HeldByPod', message, wakeOn: claimTopics(facts) };
}

/** Whether an unwanted disk may leave its node now, and by what force. */
export function decideRelease(facts: Facts): { force: ForceCause | undefined } | { wait: Wait<PairWaitReason> } {
  const { pair, standing, record, now } = facts;
  if (!standing.mayBeMounted) return { force: undefined };
  if (standing.fence) return { force: standing.fence };
  const wakeOn = record.claims.map(claimTopic);
  if (record.strandedSince === undefined) {
    const message = `node ${pair.node} still lists it in volumesInUse`;
    return { wait: { reason: 'WaitingForUnmount', message, wakeOn, routine: true } };
  }
  const deadline = forceDetachAt(facts);
  if (deadline <= now) return { force: 'timeout' };
  const until = Number.isFinite(deadline) ? deadline : undefined;
  const outlook = until
    ? `It will be detached by force at ${formatTime(until)}`
    : 'Its policy is never to detach by force';
  const message = `node ${pair.node} is ${standing.node ? 'NotReady' : 'gone'} and may still have it mounted. ${outlook}`;
  return { wait: { reason: 'NodeUnreachable', message, since: record.strandedSince, until, wakeOn } };
}
