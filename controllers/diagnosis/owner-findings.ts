import { warningsAbout, type DetailedPod } from '../../pkg/findings/details.ts';
import { refOf, type Finding, type OwnerKind } from '../../pkg/findings/finding.ts';
import type { Owner } from '../../pkg/findings/owners.ts';
import { checkQuota } from '../../pkg/findings/remedies.ts';
import { matchesLabelSelector } from '../../pkg/model/selector.ts';
import type { Snapshot } from './snapshot.ts';

export const isPodOf = ({ namespace, selector }: Owner, pod: DetailedPod): boolean =>
  pod.namespace === namespace && selector !== undefined && matchesLabelSelector(selector, pod.labels);

/** A pod or claim that was refused does not exist, so only its owner can tell. */
export function refusalFindings(view: Snapshot, kind: OwnerKind, owner: Owner): Finding[] {
  if (owner.pods >= owner.wanted) return [];
  const warning = warningsAbout(view.warnings, owner).find(({ reason }) => reason === 'FailedCreate');
  const refusal = owner.failure ?? warning?.message;
  // The event stays for an hour after the claim that it names has been allowed.
  const claimName = /(?:Claim|PVC) ([a-z0-9.-]+)/.exec(refusal ?? '')?.[1];
  if (!refusal || (claimName && view.claims.get(`${owner.namespace}/${claimName}`))) return [];
  return [
    {
      reason: 'CreateRefused',
      object: refOf(kind, owner),
      message: `it has ${owner.pods} of ${owner.wanted} pods, and its controller last reported: ${refusal}`,
      since: warning?.firstAt,
      ...checkQuota(owner.namespace),
    },
  ];
}

export const allRefusals = (view: Snapshot): Finding[] =>
  (Object.keys(view.owners) as OwnerKind[]).flatMap((kind) =>
    [...view.owners[kind].values()].flatMap((owner) => refusalFindings(view, kind, owner)),
  );
