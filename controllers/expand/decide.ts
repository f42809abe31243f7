import { areBound, type Claim } from '../../pkg/model/claim.ts';
import { normal, SETTLED, type Decision } from '../../pkg/model/decision.ts';
import { PRE_RESIZE_CAPACITY } from '../../pkg/model/names.ts';
import { ZERO } from '../../pkg/model/quantity.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import { resizerToName, resizeWaitReason, resizingSince } from '../../pkg/model/resize.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import type { Volume } from '../../pkg/model/volume.ts';

export interface HandOffAction {
  readonly kind: 'name-resizer';
  readonly claim: Claim;
  readonly driver: string;
}

/** What kube-controller-manager's expander does: it names the resizer of a migrated volume, and says who must act. */
export function decideHandOff(
  view: { claims: Reader<Claim>; volumes: Reader<Volume> },
  key: string,
): Decision<HandOffAction, ReturnType<typeof resizeWaitReason>> {
  const claim = view.claims.get(key);
  const volume = claim && view.volumes.get(claim.volumeName);
  if (!volume || !areBound(claim, volume)) return SETTLED;
  const grows = claim.request.nanos > (claim.capacity ?? ZERO).nanos;
  if (!grows && !(PRE_RESIZE_CAPACITY in volume.annotations)) return SETTLED;

  const resizer = resizerToName(claim, volume);
  if (resizer) return { action: { kind: 'name-resizer', claim, driver: resizer } };
  const { type, driver } = volume.source;
  const who = driver ? `the resizer of CSI driver ${driver}` : `a ${type} volume has no resizer of its own`;
  const message = `waiting for an external controller to expand this PVC to ${claim.request.text} (${who})`;
  const events = [normal(PERSISTENT_VOLUME_CLAIMS, claim, 'ExternalExpanding', message)];
  return {
    wait: grows ? { reason: resizeWaitReason(claim), message, since: resizingSince(claim) } : undefined,
    events,
  };
}
