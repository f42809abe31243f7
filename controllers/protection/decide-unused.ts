import { conditionOf } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { formatTime } from '../../pkg/model/meta.ts';
import { mayUseClaim } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { WireClaimCondition } from '../../pkg/model/wire.ts';

const UNUSED = 'Unused';
const STATES = {
  'mark-unused': { status: 'True', reason: 'NoPodsUsingPVC', message: 'No pod uses this claim' },
  'mark-used': { status: 'False', reason: 'PodUsingPVC', message: 'A pod uses this claim' },
};

export interface UnusedView {
  readonly claims: Reader<Claim>;
  readonly pods: Reader<Pod>;
  /** Whether a claim that lacks the condition gets it. */
  readonly addsCondition: boolean;
}

export interface UnusedAction {
  readonly kind: keyof typeof STATES;
  readonly claim: Claim;
  readonly conditions: readonly WireClaimCondition[];
}

/** Maintains a claim's `Unused` condition. An existing one is always updated: a stale one could get data deleted. */
export function decideUnused(view: UnusedView, key: string, now: number): Decision<UnusedAction> {
  const claim = view.claims.get(key);
  if (claim?.phase !== 'Bound' || claim.deletedAt !== undefined) return SETTLED;
  const current = conditionOf(claim, UNUSED);
  if (!current && !view.addsCondition) return SETTLED;
  // Unlike for the finalizer, a pod that is not scheduled yet counts, and a finished one does not.
  const isUsed = view.pods.by(podsByClaim, key).some((pod) => !pod.terminated && mayUseClaim(pod, key, claim));
  const kind = isUsed ? 'mark-used' : 'mark-unused';
  if (current?.status === STATES[kind].status) return SETTLED;
  const next = { type: UNUSED, ...STATES[kind], lastTransitionTime: formatTime(now) };
  return { action: { kind, claim, conditions: [...claim.conditions.filter((other) => other !== current), next] } };
}
