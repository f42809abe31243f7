import type { Claim } from '../../pkg/model/claim.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { decideDisown, growLimitOf, whyNotExpandable, type DisownRequest } from '../../pkg/model/growth.ts';
import { CLAIM_SIZES, GROW_LIMIT } from '../../pkg/model/names.ts';
import type { Quantity } from '../../pkg/model/quantity.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import { STATEFUL_SETS } from '../../pkg/model/resources.ts';
import type { StatefulSet } from '../../pkg/model/stateful-set.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import { candidatesFor, isMountedBy, ownerAmong, type Candidate } from './decide-owner.ts';

export interface SetView {
  readonly statefulSets: Reader<StatefulSet>;
  readonly claims: Reader<Claim>;
  readonly classes: Reader<StorageClass>;
}

export interface GrowClaim {
  readonly kind: 'grow-claim';
  /** The size, so that a corrected one does not wait out the backoff of a refused one. */
  readonly intent: string;
  readonly claim: Claim;
  readonly set: StatefulSet;
  readonly size: Quantity;
}

export type ClaimAction = GrowClaim | DisownRequest;
export type ClaimWait = 'SetGrowthRefused' | 'SetGrowthCapped' | 'ClaimOfUnknownSet';

export interface ClaimDecision extends Decision<ClaimAction, ClaimWait> {
  /** The set and template that ask for more than the claim has. */
  readonly wantedBy?: Candidate;
}

export const cannotGrow = ({ name }: Claim, size: Quantity): string => `claim ${name} cannot grow to ${size.text}: `;

function waits(reason: ClaimWait, claim: Claim, wantedBy: Candidate, why: string): ClaimDecision {
  const message = cannotGrow(claim, wantedBy.template.size) + why;
  return { wantedBy, wait: { reason, message }, events: [warning(STATEFUL_SETS, wantedBy.set, reason, message)] };
}

/** A set that is being deleted may be about to take its claims with it. */
const wantsMore = ({ set, template }: Candidate, claim: Claim): boolean =>
  set.deletedAt === undefined && template.size.nanos > claim.request.nanos;

function decideUnowned(claim: Claim, candidates: readonly Candidate[]): ClaimDecision {
  // Beyond a set's replicas, a claim with other labels is most likely what another workload left behind.
  const concerned = candidates.filter(
    (each) => wantsMore(each, claim) && (candidates.length > 1 || isMountedBy(each.set, claim)),
  );
  const names = candidates.map(({ set }) => set.name).sort();
  const why =
    names.length > 1
      ? `its name fits the sets ${names.join(' and ')}, and its labels do not say whose it is`
      : "its labels contradict the set's selector";
  const decisions = concerned.map((each) => waits('ClaimOfUnknownSet', claim, each, why));
  return decisions[0] ? { ...decisions[0], events: decisions.flatMap(({ events }) => events ?? []) } : SETTLED;
}

function decideGrowth(view: SetView, claim: Claim): ClaimDecision {
  // The API server refuses to change the request of a claim that is not Bound.
  if (claim.phase !== 'Bound' || claim.deletedAt !== undefined) return SETTLED;
  const candidates = candidatesFor(view.statefulSets, claim);
  const owner = ownerAmong(candidates, claim);
  if (!owner) return decideUnowned(claim, candidates);
  if (!wantsMore(owner, claim)) return SETTLED;

  const storageClass = view.classes.get(claim.className ?? '');
  const refusal = whyNotExpandable(claim, storageClass);
  if (refusal !== undefined || !storageClass) return waits('SetGrowthRefused', claim, owner, refusal ?? '');
  const limit = growLimitOf(storageClass.annotations);
  const onClass = `on StorageClass ${storageClass.name}`;
  if (limit.error) return waits('SetGrowthCapped', claim, owner, `${onClass}, ${limit.error}`);
  const wanted = owner.template.size;
  const size = limit.size && limit.size.nanos < wanted.nanos ? limit.size : wanted;
  if (size.nanos <= claim.request.nanos)
    return waits('SetGrowthCapped', claim, owner, `${onClass}, ${GROW_LIMIT} is ${size.text}`);
  return { wantedBy: owner, action: { kind: 'grow-claim', intent: size.text, claim, set: owner.set, size } };
}

/** Each claim is decided by itself, so that one which is refused holds up no other. */
export function decideClaim(view: SetView, key: string): ClaimDecision {
  const claim = view.claims.get(key);
  if (!claim) return SETTLED;
  const decision = decideGrowth(view, claim);
  const disown = decision.action ? undefined : decideDisown(claim);
  return disown ? { ...decision, action: disown } : decision;
}

export function decideSet(set: StatefulSet | undefined): Decision<never, 'InvalidClaimSizes'> {
  if (set?.claimSizesError === undefined || set.deletedAt !== undefined) return SETTLED;
  const message = `the annotation ${CLAIM_SIZES} has an entry that is ignored: ${set.claimSizesError}`;
  return {
    wait: { reason: 'InvalidClaimSizes', message },
    events: [warning(STATEFUL_SETS, set, 'InvalidClaimSizes', message)],
  };
}
