import type { Collection } from '../../pkg/cache/collection.ts';
import type { Call, Driver } from '../../pkg/csi/driver.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { CsiSpec, CsiVolume } from '../../pkg/model/csi-volume.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { Pair, Refusal } from './view.ts';

/** What applying a resize or a modification works with. */
export interface Resizer {
  readonly context: Context;
  readonly driver: Driver;
  readonly call: Call;
  readonly claims: Collection<Claim>;
  readonly volumes: Collection<CsiVolume>;
  readonly refusals: Record<'resize' | 'modify', Map<string, Refusal>>;
  /** Whether the names of the claim and the volume go to the driver with a modification. */
  readonly extraModifyMetadata: boolean;
}

export function withSpec({ volumes }: Resizer, { volume }: Pair): CsiVolume & { spec: CsiSpec } {
  const current = volumes.get(volume.name);
  if (current?.uid !== volume.uid || !current.spec) throw new Error(`PersistentVolume ${volume.name} is gone`);
  return { ...current, spec: current.spec };
}
