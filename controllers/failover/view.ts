import type { DetachView } from '../../pkg/model/detach-view.ts';

/** What failover decisions see. */
export interface FailoverView extends DetachView {
  /** Since when a node that is NotReady or missing has been so without a break. */
  downSince(nodeName: string): number;
}
