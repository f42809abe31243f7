import type { Claim } from './claim.ts';
import { formatTime, timeOf } from './meta.ts';
import type { ClaimStatusPatch } from './patch.ts';
import type { Quantity } from './quantity.ts';
import type { WireClaimCondition } from './wire.ts';

export const RESIZE_CONDITIONS = ['Resizing', 'FileSystemResizePending', 'ControllerResizeError', 'NodeResizeError'];

export const conditionOf = (claim: Claim, type: string): WireClaimCondition | undefined =>
  claim.conditions.find((condition) => condition.type === type);

/** When a condition was last confirmed. The API keeps whole seconds, so this is the end of that second. */
export function confirmedAt(claim: Claim, type: string): number {
  const condition = conditionOf(claim, type);
  return (timeOf(condition?.lastProbeTime) ?? timeOf(condition?.lastTransitionTime) ?? 0) + 1000;
}

/** The claim's conditions with `set` made true and the other types in `clear` removed. All else stays. */
export function withConditions(
  claim: Claim,
  now: number,
  clear: readonly string[],
  ...set: Pick<WireClaimCondition, 'type' | 'reason' | 'message'>[]
): WireClaimCondition[] {
  const time = formatTime(now);
  const replaced = [...clear, ...set.map(({ type }) => type)];
  return [
    ...claim.conditions.filter(({ type }) => !replaced.includes(type)),
    ...set.map((condition) => ({
      ...condition,
      status: 'True',
      lastProbeTime: time,
      lastTransitionTime: conditionOf(claim, condition.type)?.lastTransitionTime ?? time,
    })),
  ];
}

/** The status patch that ends an expansion, at this capacity unless the claim already shows more. */
export function resizeFinished(claim: Claim, capacity: Quantity | undefined, now: number): ClaimStatusPatch {
  const grows = capacity && capacity.nanos > (claim.capacity?.nanos ?? 0n);
  return {
    capacity: grows ? { storage: capacity.text } : undefined,
    allocatedResourceStatuses: { storage: null },
    conditions: withConditions(claim, now, RESIZE_CONDITIONS),
  };
}
