import { conditionOf } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { warning, type Decision, type Wait } from '../../pkg/model/decision.ts';
import { formatAge, formatDuration } from '../../pkg/model/duration.ts';
import { excerpt } from '../../pkg/model/error-text.ts';
import { decideDisown, whyNotExpandable, type DisownRequest } from '../../pkg/model/growth.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import { resizeWaitReason } from '../../pkg/model/resize.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import { isOfBackingDisk, type Sample, type Usage } from '../../pkg/model/usage.ts';
import { AUTORESIZER, InvalidPolicy, policyOf, type Policy } from './decide-policy.ts';
import { budgetLeft, type GrowthRecord } from './decide-record.ts';
import { fullInMs, isPastThreshold, lastingStep, plainStep, poolsOf, sizeOf, wasUnaffected } from './decide-size.ts';
import type { Pool } from './decide-size.ts';
import { canFill, isResizing, type Situation } from './view.ts';

export const TRIGGERS = ['bytes', 'inodes', 'rate'] as const;

export interface Grow {
  readonly kind: 'grow';
  readonly claim: Claim;
  readonly size: Quantity;
  /** The plain step, where `size` is larger. A quota that refuses the one may allow the other. */
  readonly fallback: Quantity | undefined;
  readonly trigger: (typeof TRIGGERS)[number];
  readonly why: string;
  readonly usage: Usage;
  /** As it is before this growth. */
  readonly record: GrowthRecord;
}

interface SaveRecord {
  readonly kind: 'save-record';
  readonly bookkeeping: true;
  readonly claim: Claim;
  readonly record: GrowthRecord;
}

export type GrowthAction = Grow | SaveRecord | DisownRequest;

export type GrowthWaitReason =
  | 'GrowLimitReached'
  | 'GrowthBudgetSpent'
  | 'GrowthCoolingDown'
  | 'GrowthUnfinished'
  | 'GrowthIneffective'
  | 'GrowthRefused'
  | 'GrowthNotPossible'
  | 'InvalidGrowthPolicy'
  | 'UsageMissing'
  | 'UsageNotMeasured';

export interface GrowthDecision extends Decision<GrowthAction, GrowthWaitReason> {
  /** It is nearly full, or will be within the hour, and cannot be grown now. */
  readonly isFullSoon?: boolean;
}

const FULL_SOON_MS = 3_600_000;
const NEARLY_FULL_FREE_SHARE = 0.05;

/** An event is written again whenever its message changes, so no message of a wait holds a figure that moves. */
function warns(claim: Claim, wait: Wait<GrowthWaitReason>): GrowthDecision {
  return { wait, events: [warning(PERSISTENT_VOLUME_CLAIMS, claim, wait.reason, wait.message)] };
}

function decideUnfinished({ claim, isResizeSlow }: Situation): GrowthDecision {
  const stage = resizeWaitReason(claim);
  const error = conditionOf(claim, 'ControllerResizeError') ?? conditionOf(claim, 'NodeResizeError');
  const holdUp = {
    ExternalExpanding: "the driver's resizer has not grown the volume. Some drivers do so only while no pod uses it",
    NodeResizePending: 'the node has not grown the filesystem. Some drivers do so only when the pod is restarted',
    ResizeInfeasible: 'the driver has refused it',
  }[stage];
  const lastError = error?.message ? `. The last error was: ${excerpt(error.message, 300)}` : '';
  const message = `no further growth until the one to ${claim.request.text} has ended: ${holdUp}${lastError}`;
  const wait = { reason: 'GrowthUnfinished', message } as const;
  return isResizeSlow || error || stage === 'ResizeInfeasible'
    ? warns(claim, wait)
    : { wait: { ...wait, routine: true } };
}

function decideWithoutSample({ claim, isMounted, whyNoSample }: Situation): GrowthDecision {
  if (!whyNoSample) return {};
  return isMounted
    ? warns(claim, { reason: 'UsageMissing', message: `it is not grown, because its usage is unknown: ${whyNoSample}` })
    : warns(claim, {
        reason: 'UsageNotMeasured',
        message: 'it is not grown while no running pod has it mounted, because nothing measures it then',
      });
}

/** Why a volume that needs to grow cannot do so now. */
function obstacleTo(
  situation: Situation,
  policy: Policy,
  short: readonly Pool[],
  now: number,
): GrowthDecision | undefined {
  const { claim, record, driver, leadMs } = situation;
  if (sizeOf(claim) >= toBytes(policy.limit)) {
    const { on, annotation } = policy.limitFrom;
    const message = `it needs more room, and has reached the limit of ${policy.limit.text} that ${annotation} sets on the ${on}`;
    return warns(claim, { reason: 'GrowLimitReached', message });
  }
  if (short.every((pool) => wasUnaffected(pool, record))) {
    const lacking = short.map(({ name }) => name).join(' or ');
    const message = `it is not grown again, because the growth to ${claim.request.text} gave its filesystem no more ${lacking}`;
    return warns(claim, { reason: 'GrowthIneffective', message });
  }
  if (driver.budget) {
    const { left, renewsAt } = budgetLeft(driver.budget, record, now);
    if (left === 0) {
      const { changes, windowMs } = driver.budget;
      const message = `it needs more room, but its storage takes only ${changes} changes in ${formatDuration(windowMs)}. The next can be made at ${formatTime(renewsAt)}`;
      return warns(claim, { reason: 'GrowthBudgetSpent', message, until: renewsAt });
    }
    if (claim.modifyStatus?.status === 'InProgress') {
      const message = 'it needs more room, but its storage must first finish the change of VolumeAttributesClass';
      return warns(claim, { reason: 'GrowthUnfinished', message });
    }
  }
  const until = (record.grownAt ?? -Infinity) + policy.cooldownMs;
  if (until <= now) return undefined;
  const message = `it needs more room, and its cooldown of ${formatDuration(policy.cooldownMs)} ends at ${formatTime(until)}`;
  const wait = { reason: 'GrowthCoolingDown', message, until } as const;
  const comesTooLate = short.some((pool) => pool.free === 0 || fullInMs(pool) < until - now + leadMs);
  return comesTooLate ? warns(claim, wait) : { wait };
}

function growth(situation: Situation, policy: Policy, sample: Sample, pools: readonly Pool[], now: number): Grow {
  const { claim, record, leadMs } = situation;
  const helped = pools.filter((pool) => !wasUnaffected(pool, record));
  const past = helped.find(isPastThreshold);
  const soonestMs = Math.min(...helped.map(fullInMs));
  const size = lastingStep(sizeOf(claim), helped, { policy, driver: situation.driver, record, leadMs, now });
  const plain = plainStep(policy, sizeOf(claim));
  const fallback = plain.nanos < size.nanos ? plain : undefined;
  const reasons = [
    past && `${Math.round(100 - (100 * past.free) / past.total)}% of its ${past.name} are used`,
    (!past || fallback) && `at its present rate it is full in ${formatAge(soonestMs)}`,
  ];
  const why = reasons.filter(Boolean).join(', and ');
  return { kind: 'grow', claim, size, fallback, trigger: past?.name ?? 'rate', why, usage: sample.usage, record };
}

function decideByPolicy(situation: Situation, policy: Policy, pools: readonly Pool[], now: number): GrowthDecision {
  const { claim, storageClass, sample, refusal, leadMs } = situation;
  const cannot = (why: string) => warns(claim, { reason: 'GrowthNotPossible', message: `it cannot be grown: ${why}` });
  if (claim.volumeMode === 'Block')
    return warns(claim, {
      reason: 'UsageNotMeasured',
      message: 'it is not grown, because nothing measures how full a block volume is',
    });
  const notExpandable = whyNotExpandable(claim, storageClass);
  if (notExpandable) return cannot(notExpandable);
  if (isResizing(claim)) return decideUnfinished(situation);
  if (!sample) return decideWithoutSample(situation);
  if (isOfBackingDisk(sample.usage, claim))
    return cannot('its filesystem is far larger than the claim, so the figures are those of a disk that it shares');

  const short = pools.filter((pool) => isPastThreshold(pool) || fullInMs(pool) < leadMs);
  if (short.length === 0) return {};
  const obstacle = obstacleTo(situation, policy, short, now);
  if (obstacle) return obstacle;
  const awaitsAutoresizer =
    situation.record.changes.length === 0 &&
    claim.annotations[AUTORESIZER.previousCapacity] === String(sample.usage.capacityBytes);
  if (awaitsAutoresizer)
    return warns(claim, {
      reason: 'GrowthIneffective',
      message: "it is not grown again, because pvc-autoresizer's last growth gave its filesystem no more bytes",
    });

  const action = growth(situation, policy, sample, pools, now);
  if (!refusal) return { action };
  return {
    action,
    ...warns(claim, {
      reason: 'GrowthRefused',
      message: `it needs more room, but a larger request is refused: ${refusal}`,
    }),
  };
}

function decideNeed(situation: Situation, now: number): GrowthDecision {
  const { claim, storageClass, sample, driver } = situation;
  const policy = canFill(claim) ? policyOf(claim, storageClass) : undefined;
  if (!policy) return {};
  if (policy instanceof InvalidPolicy)
    return warns(claim, { reason: 'InvalidGrowthPolicy', message: `it is not grown, because ${policy.message}` });
  const pools = sample ? poolsOf(sample, policy, driver) : [];
  const decision = decideByPolicy(situation, policy, pools, now);
  const isTight = (pool: Pool) => pool.free <= NEARLY_FULL_FREE_SHARE * pool.total || fullInMs(pool) < FULL_SOON_MS;
  return decision.wait && pools.some(isTight) ? { ...decision, isFullSoon: true } : decision;
}

export function decideGrowth(situation: Situation, now: number): GrowthDecision {
  const { claim, record, driver, isRecordUnsaved } = situation;
  const decision = decideNeed(situation, now);
  if (decision.action) return decision;
  // Only a budget needs the changes of others to outlive this leader.
  if (isRecordUnsaved && driver.budget)
    return { ...decision, action: { kind: 'save-record', bookkeeping: true, claim, record } };
  const action = decideDisown(claim);
  return action ? { ...decision, action } : decision;
}
