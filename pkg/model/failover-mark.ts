import { timeOf } from './meta.ts';
import { FAILING_OVER } from './names.ts';
import type { Node } from './node.ts';
import type { WirePod } from './wire.ts';

/** The pod condition by which the failover controller asks attach-detach to take a pod's volumes by force. */
export interface FailoverMark {
  /** The transition time of the node's Ready condition when the mark was made. */
  readonly outage: number | undefined;
}

export function failoverMarkOf({ status }: WirePod): FailoverMark | undefined {
  const condition = status?.conditions?.find(({ type, status }) => type === FAILING_OVER && status === 'True');
  return condition && { outage: timeOf(condition.lastProbeTime) };
}

/** A mark that outlived its outage must not turn the node's next brief NotReady into a forced detach. */
export const isForThisOutage = (mark: FailoverMark | undefined, node: Node | undefined): boolean =>
  mark !== undefined && (!node || (!node.ready && node.readyChangedAt === mark.outage));
