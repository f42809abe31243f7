import type { AttributesClass } from '../../pkg/model/attributes-class.ts';
import { areBound, type Claim } from '../../pkg/model/claim.ts';
import type { Capabilities } from '../../pkg/model/csi-messages.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { Volume } from '../../pkg/model/volume.ts';

/** The driver's last answer for a claim, if it was a final error. It is forgotten at a restart, which costs one call. */
export type Refusal = 'failed' | 'in-use';

export interface ResizerView {
  readonly driver: string;
  readonly capabilities: Capabilities;
  /** How long something infeasible waits before it is tried again. */
  readonly infeasibleRetryMs: number;
  readonly claims: Reader<Claim>;
  readonly volumes: Reader<Volume>;
  /** Absent if in-use errors get no special handling. */
  readonly pods?: Reader<Pod>;
  readonly attributesClasses?: Reader<AttributesClass>;
  /** We may not read the classes, so one that is not in the cache may still exist. */
  readonly classesForbidden?: boolean;
  /** By claim UID. */
  readonly refusals: Record<'resize' | 'modify', ReadonlyMap<string, Refusal>>;
}

export interface BoundClaim {
  readonly claim: Claim;
  readonly volume: Volume;
}

/** The claim and its volume, if they are bound and the volume is this driver's. */
export function boundClaimOf(view: ResizerView, key: string): BoundClaim | undefined {
  const claim = view.claims.get(key);
  const volume = claim && view.volumes.get(claim.volumeName);
  return volume?.source.driver === view.driver && claim && areBound(claim, volume) ? { claim, volume } : undefined;
}
