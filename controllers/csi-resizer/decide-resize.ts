import { conditionOf, confirmedAt } from '../../pkg/model/claim-status.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { PRE_RESIZE_CAPACITY } from '../../pkg/model/names.ts';
import { hasEnded } from '../../pkg/model/pod.ts';
import { tryParseQuantity, ZERO, type Quantity } from '../../pkg/model/quantity.ts';
import { isWithNode, resizeOf, resizingSince } from '../../pkg/model/resize.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import { boundClaimOf, type BoundClaim, type ResizerView } from './view.ts';

export interface ResizeAction extends BoundClaim {
  /**
   * `mark` allocates a size on the claim. `expand` calls the driver, grows the volume, and then finishes the claim or
   * hands it over to the node. `abandon` clears the status of a failed resize that is no longer asked for.
   */
  readonly kind: 'mark' | 'expand' | 'hand-over' | 'abandon' | 'forget-old-size';
  readonly size: Quantity;
  readonly intent: string;
}

export type ResizeWaitReason = 'NodeResizePending' | 'ResizeInfeasible' | 'VolumeInUse' | 'DriverCannotExpand';

type Outcome = Decision<ResizeAction, ResizeWaitReason>;

const act = (kind: ResizeAction['kind'], bound: BoundClaim, size: Quantity): Outcome => ({
  action: { ...bound, kind, size, intent: `${bound.claim.uid} ${size.text}` },
});

const warnAndWait = ({ claim }: BoundClaim, reason: ResizeWaitReason, message: string): Outcome => ({
  wait: { reason, message },
  events: [warning(PERSISTENT_VOLUME_CLAIMS, claim, 'VolumeResizeFailed', message)],
});

const WAITING_FOR_NODE: Outcome = {
  wait: { reason: 'NodeResizePending', message: 'a node must grow the file system, which needs a pod that mounts it' },
};

function expand(view: ResizerView, bound: BoundClaim, size: Quantity): Outcome {
  const key = keyOf(bound.claim);
  const user =
    view.refusals.resize.get(bound.claim.uid) === 'in-use' &&
    view.pods?.by(podsByClaim, key).find((pod) => pod.nodeName && !hasEnded(pod));
  if (!user) return act('expand', bound, size);
  const message = `Unable to expand ${key} because CSI driver ${view.driver} only supports offline expansion and volume is currently in-use by pod ${user.name}`;
  return warnAndWait(bound, 'VolumeInUse', message);
}

function afterPause(view: ResizerView, { claim }: BoundClaim, errorType: string, now: number, next: Outcome): Outcome {
  const until = confirmedAt(claim, errorType) + view.infeasibleRetryMs;
  const message = conditionOf(claim, errorType)?.message ?? 'the size is infeasible';
  return now < until ? { wait: { reason: 'ResizeInfeasible', message, until } } : next;
}

/** For a claim with no resize under way. */
function decideIdle(bound: BoundClaim): Outcome {
  const { claim, volume } = bound;
  const capacity = claim.capacity ?? ZERO;
  const covered = volume.capacity.nanos >= claim.request.nanos;
  // An old resizer, which wrote no resize status, has already handed the resize to the node.
  if (covered && isWithNode(resizeOf(claim))) return WAITING_FOR_NODE;
  if (PRE_RESIZE_CAPACITY in volume.annotations) {
    const oldSize = tryParseQuantity(volume.annotations[PRE_RESIZE_CAPACITY]);
    const caughtUp = capacity.nanos >= volume.capacity.nanos || (oldSize && capacity.nanos > oldSize.nanos);
    if (caughtUp) return act('forget-old-size', bound, capacity);
    // The volume grew under an earlier claim and its file system did not, so the node must still grow that.
    if (covered) return act('hand-over', bound, volume.capacity);
  }
  return claim.request.nanos > capacity.nanos ? act('mark', bound, claim.request) : SETTLED;
}

function decideStage(view: ResizerView, bound: BoundClaim, now: number): Outcome {
  const { claim, volume } = bound;
  const { request } = claim;
  const { stage, size: allocated } = resizeOf(claim);
  if (stage === 'None' || !(allocated || claim.resizeStatus)) return decideIdle(bound);
  const wanted = request.nanos > (claim.capacity ?? ZERO).nanos;
  const retarget = act(wanted ? 'mark' : 'abandon', bound, request);
  if (!allocated) return retarget;
  const changed = request.nanos !== allocated.nanos;
  const grown = volume.capacity.nanos >= allocated.nanos;
  switch (stage) {
    case 'ControllerResizeInProgress':
      // Until the driver has refused a size it may be working on it, so that size is finished first.
      return changed && !grown && view.refusals.resize.has(claim.uid) ? retarget : expand(view, bound, allocated);
    case 'ControllerResizeInfeasible':
      if (changed) return retarget;
      return afterPause(view, bound, 'ControllerResizeError', now, expand(view, bound, allocated));
    case 'NodeResizePending':
    case 'NodeResizeInProgress':
      return grown ? WAITING_FOR_NODE : act('mark', bound, allocated);
    case 'NodeResizeInfeasible':
      if (changed && !view.capabilities.controller.has('EXPAND_VOLUME')) return retarget;
      return afterPause(view, bound, 'NodeResizeError', now, act(grown ? 'hand-over' : 'mark', bound, allocated));
    case 'Unknown':
      // The API asks controllers to leave alone a state that they do not know.
      return SETTLED;
  }
}

/** The next step in growing one claim. */
export function decideResize(view: ResizerView, key: string, now: number): Outcome {
  const bound = boundClaimOf(view, key);
  if (!bound) return SETTLED;
  const outcome = decideStage(view, bound, now);
  const { controller, node } = view.capabilities;
  const needsDriver = outcome.action?.kind === 'mark' || outcome.action?.kind === 'expand';
  const decision =
    needsDriver && !controller.has('EXPAND_VOLUME') && !node.has('EXPAND_VOLUME')
      ? warnAndWait(bound, 'DriverCannotExpand', `CSI driver ${view.driver} cannot expand volumes`)
      : outcome;
  return decision.wait ? { ...decision, wait: { ...decision.wait, since: resizingSince(bound.claim) } } : decision;
}
