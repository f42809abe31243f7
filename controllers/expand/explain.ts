import type { Claim } from '../../pkg/model/claim.ts';
import { refOf, type Finding } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { controllerPending } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import { decideHandOff } from './decide.ts';

/** The hand-off's own step. What follows it is the resizer's to explain. */
export function handOffFindings(view: ClusterSnapshot, claim: Claim): Finding[] {
  const { action } = decideHandOff(view, keyOf(claim));
  return action ? [controllerPending('expand', refOf('pvc', claim), `name ${action.driver} as its resizer`)] : [];
}
