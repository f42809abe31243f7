import type { Brake } from '../../pkg/model/brake.ts';
import type { DetachView } from '../../pkg/model/detach-view.ts';
import type { Pod } from '../../pkg/model/pod.ts';

/** An unbroken spell in which a node is NotReady or missing. */
export interface Outage {
  readonly since: number;
  /** From when its kubelet counts as gone. In the future, or Infinity, while it may still be running. */
  readonly silentFrom: number;
  /** The transition times that the Ready condition has had in it, as it flipped between False and Unknown. */
  readonly transitions: readonly (number | undefined)[];
}

/** What failover decisions see. */
export interface FailoverView extends DetachView {
  readonly failoverBrake?: Brake;
  outageOf(nodeName: string): Outage;
  /** When a pod was seen to be placed on a node that was already down. */
  arrivedAt?(pod: Pod): number | undefined;
}
