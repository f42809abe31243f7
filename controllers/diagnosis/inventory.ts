import type { DetailedPod } from '../../pkg/findings/details.ts';
import { conditionOf } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import { mayUseClaim } from '../../pkg/model/pod-claims.ts';
import { toBytes } from '../../pkg/model/quantity.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { keptVolume } from '../pv-binder/decide-kept.ts';
import type { Snapshot } from './snapshot.ts';

/** `Bound` is all that can be said where pods, or the volume's claim, cannot be seen. */
export type State = 'InUse' | 'Idle' | 'Bound' | 'Pending' | 'Lost' | 'Available' | 'Released' | 'Failed' | 'Kept';

/** A claim with its volume, if it has one, or a volume that no claim has. */
export interface Item {
  readonly claim: Claim | undefined;
  readonly volume: Volume | undefined;
  /** For a volume, that of the claim which it had or is reserved for. */
  readonly namespace: string;
  readonly state: State;
  /** What a claim has, or else what it asks for. */
  readonly sizeBytes: number;
  /** Those that name the claim, finished ones included. */
  readonly pods: readonly DetailedPod[];
  /** Undefined if it is in use, or if nothing records since when it is not. */
  readonly idleSince: number | undefined;
  /** For `Kept`: when its reclaim policy will apply. Infinity for never. */
  readonly keptUntil?: number;
}

/** `hidden` is also set where a namespace could be listed, and some wider read could not. */
export const sees = (table: Snapshot['pods' | 'claims'], namespace: string): boolean =>
  !table.hidden || table.listed.has(namespace);

function stateOf(view: Snapshot, claim: Claim, pods: readonly DetailedPod[]): State {
  if (claim.phase !== 'Bound') return claim.phase === 'Lost' ? 'Lost' : 'Pending';
  // Pods outrank the condition, which goes stale if its controller is switched off.
  if (pods.some(({ terminated }) => !terminated)) return 'InUse';
  const unused = conditionOf(claim, 'Unused')?.status;
  if (sees(view.pods, claim.namespace) || unused === 'True') return 'Idle';
  return unused === 'False' ? 'InUse' : 'Bound';
}

function idleSince(claim: Claim, pods: readonly DetailedPod[]): number | undefined {
  const unused = conditionOf(claim, 'Unused');
  const recorded = unused?.status === 'True' ? timeOf(unused.lastTransitionTime) : undefined;
  const ends = pods.flatMap(({ containers }) => containers.map(({ changedAt }) => changedAt));
  return ends.reduce((latest, end) => Math.max(latest, end), recorded ?? 0) || undefined;
}

function ownVolume(view: Snapshot, claim: Claim): Volume | undefined {
  const volume = view.volumes.get(claim.volumeName);
  return volume?.claimRef?.uid === claim.uid ? volume : undefined;
}

function claimItem(view: Snapshot, claim: Claim): Item {
  const key = keyOf(claim);
  const pods = view.pods.by(podsByClaim, key).filter((pod) => mayUseClaim(pod, key, claim));
  const state = stateOf(view, claim, pods);
  return {
    ...{ claim, volume: ownVolume(view, claim), namespace: claim.namespace, state, pods },
    sizeBytes: Number(toBytes(claim.capacity ?? claim.request)),
    idleSince: state === 'Idle' ? idleSince(claim, pods) : undefined,
  };
}

function volumeItem(view: Snapshot, volume: Volume): Item {
  const namespace = volume.claimRef?.namespace ?? '';
  const item = { claim: undefined, volume, namespace, pods: [], sizeBytes: Number(toBytes(volume.capacity)) };
  const kept = sees(view.claims, namespace) ? keptVolume(view, volume, view.now) : undefined;
  if (kept) return { ...item, state: 'Kept', idleSince: kept.hasBegun ? kept.since : undefined, keptUntil: kept.until };
  const state = (['Released', 'Failed', 'Bound'] as const).find((phase) => phase === volume.phase) ?? 'Available';
  return { ...item, state, idleSince: state === 'Bound' ? undefined : volume.phaseSince };
}

/** Every claim of the snapshot, and then every volume that is not one of theirs. */
export function* inventory(view: Snapshot): Generator<Item> {
  for (const claim of view.claims.values()) yield claimItem(view, claim);
  for (const volume of view.volumes.values()) {
    const claim = volume.claimRef && view.claims.get(keyOf(volume.claimRef));
    if (!claim || ownVolume(view, claim) !== volume) yield volumeItem(view, volume);
  }
}
