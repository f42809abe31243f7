import type { Decision, Event } from '../../pkg/model/decision.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { StringMap } from '../../pkg/model/wire.ts';

export interface KeepAction {
  readonly kind: 'record-keeping';
  readonly bookkeeping: true;
  readonly volume: Volume;
  /** Those of the record's annotations that the volume is to have. The others are removed. */
  readonly record: StringMap;
}

export type VolumeAction =
  | KeepAction
  | {
      readonly kind: 'update-migration';
      readonly volume: Volume;
      readonly driver: string | undefined;
      readonly finalizers: readonly string[];
    }
  | { readonly kind: 'mark-available' | 'release' | 'unbind'; readonly volume: Volume }
  | { readonly kind: 'mark-failed'; readonly volume: Volume; readonly event: Event }
  | { readonly kind: 'start-recycler'; readonly volume: Volume; readonly job: string }
  | { readonly kind: 'finish-recycling'; readonly volume: Volume }
  | { readonly kind: 'remove-recycler'; readonly intent: string; readonly pod: Pod };

export type VolumeWaitReason =
  | 'VolumeModeMismatch'
  | 'HeldForRestoredClaim'
  | 'KeptAfterDeletion'
  | 'Retained'
  | 'ExternalDeletion'
  | 'ReclaimFailed'
  | 'RecycleBlocked'
  | 'Recycling';
export type VolumeDecision = Decision<VolumeAction, VolumeWaitReason>;
