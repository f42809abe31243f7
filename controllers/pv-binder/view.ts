import type { Claim } from '../../pkg/model/claim.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';

/** What a running binder knows about kept volumes. The times are by the API server's clock. */
export interface Keeping {
  serverTime(): number;
  /** `restoredAt` is -Infinity if this process has seen no etcd restore. */
  times(): { readonly leadingSince: number; readonly restoredAt: number };
}

/** What the binder's decisions see. The optional parts are writes under way, which only a running controller has. */
export interface BinderView {
  readonly volumes: Reader<Volume>;
  readonly claims: Reader<Claim>;
  readonly classes: Reader<StorageClass>;
  readonly pods: Reader<Pod>;
  readonly dynamicProvisioning: boolean;
  /** The best free volume for the claim. */
  freeMatch(claim: Claim): Volume | undefined;
  /** The UID of the claim that this free volume is being given to. */
  assumedFor?(volume: Volume): string | undefined;
  readonly keeping?: Keeping;
  readonly recyclerRuns?: {
    /** Whether the pod is in a namespace where the binder starts recyclers. */
    isInRecyclerNamespace(pod: Pod): boolean;
    /** Whether the binder started this very pod, or it runs the command that the binder would give it. */
    runsRecycler(pod: Pod): boolean;
    /** When the next attempt may start, after one has failed. */
    retryAt(volumeName: string): number | undefined;
  };
}

export type BinderSnapshot = ClusterSnapshot & BinderView;

/** Topics of `Wait.wakeOn`. */
export const classTopic = (name: string): string => `class ${name}`;
export const DEFAULT_CLASS_TOPIC = 'default class';
export const SERVER_TIME_TOPIC = 'server time';
export const podsTopic = (claimKey: string): string => `pods ${claimKey}`;
