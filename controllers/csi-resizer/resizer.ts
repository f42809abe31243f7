import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { Call, Driver } from '../../pkg/csi/driver.ts';
import type { CsiClaim } from '../../pkg/model/csi-claim.ts';
import type { CsiSpec, CsiVolume } from '../../pkg/model/csi-volume.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { BoundClaim, Refusal } from './view.ts';

/** What applying a resize or a modification works with. */
export interface Resizer {
  readonly context: Context;
  readonly driver: Driver;
  readonly call: Call;
  readonly claims: CachedClient<CsiClaim>;
  readonly volumes: CachedClient<CsiVolume>;
  readonly refusals: Record<'resize' | 'modify', Map<string, Refusal>>;
  /** Whether the names of the claim and the volume go to the driver with a modification. */
  readonly extraModifyMetadata: boolean;
}

export function withSpec({ volumes }: Resizer, { volume }: BoundClaim): CsiVolume & { spec: CsiSpec } {
  const current = volumes.get(volume.name);
  if (current?.uid !== volume.uid || !current.spec) throw new Error(`PersistentVolume ${volume.name} is gone`);
  return { ...current, spec: current.spec };
}
