import type { Claim } from '../../pkg/model/claim.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { mayUseClaim } from '../../pkg/model/pod-claims.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Sample } from '../../pkg/model/usage.ts';
import type { DriverTraits, GrowthRecord } from './decide-record.ts';

/** What has been seen of a claim over time. */
export interface Observed {
  readonly record: GrowthRecord;
  /** The record holds a change by someone else that the claim's annotation lacks. */
  readonly isRecordUnsaved: boolean;
  /** Current figures that were measured after the last growth ended. */
  readonly sample: Sample | undefined;
  /** Why there is no sample, once that has lasted longer than is normal. */
  readonly whyNoSample: string | undefined;
  /** Whether a resize has been under way for longer than is normal. */
  readonly isResizeSlow: boolean;
  /** What the API server said to the last attempt to grow, if it refused. */
  readonly refusal: string | undefined;
}

/** All that the decision about one claim reads. */
export interface Situation extends Observed {
  readonly claim: Claim;
  readonly storageClass: StorageClass | undefined;
  readonly driver: DriverTraits;
  readonly isMounted: boolean;
  /** How long it takes from a write until a growth that it causes has ended. */
  readonly leadMs: number;
}

/** Up to two minutes for the kubelet to measure, and three for the driver and the node to grow the volume. */
export const MEASURE_AND_GROW_MS = 300_000;

/** A claim without a size has no volume yet, and one that can only be read never fills. */
export const canFill = ({ phase, deletedAt, capacity, accessModes }: Claim): boolean =>
  phase === 'Bound' &&
  deletedAt === undefined &&
  capacity !== undefined &&
  accessModes.some((mode) => mode !== 'ReadOnlyMany');

export const isResizing = ({ request, allocated = request, capacity = request }: Claim): boolean =>
  request.nanos > capacity.nanos || allocated.nanos > capacity.nanos;

/** The pods that may have the claim mounted. Init containers run, and write, while their pod is Pending. */
export function usersOf(pods: Reader<Pod>, claim: Claim): Pod[] {
  const key = keyOf(claim);
  return pods.by(podsByClaim, key).filter((pod) => pod.nodeName && !pod.terminated && mayUseClaim(pod, key, claim));
}
