import { conditionOf, confirmedAt } from '../../pkg/model/claim-status.ts';
import { SETTLED, warning, type Decision } from '../../pkg/model/decision.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import { boundClaimOf, type BoundClaim, type ResizerView } from './view.ts';

export interface ModifyAction extends BoundClaim {
  readonly kind: 'mark-pending' | 'mark-modifying' | 'modify' | 'cancel';
  /** The name of the VolumeAttributesClass. */
  readonly target: string;
  readonly parameters?: StringMap;
  readonly intent: string;
}

export type ModifyWaitReason = 'AttributesClassMissing' | 'ModifyInfeasible' | 'DriverCannotModify';

const RECHECK_RIGHTS_MS = 60_000;

/** The next step in giving one claim's volume the VolumeAttributesClass that the claim names. */
export function decideModify(view: ResizerView, key: string, now: number): Decision<ModifyAction, ModifyWaitReason> {
  const bound = boundClaimOf(view, key);
  if (!bound) return SETTLED;
  const { claim } = bound;
  const { attributesClass: wanted, modifyStatus: progress } = claim;
  const reached = !wanted || wanted === claim.currentAttributesClass;
  if (reached && !progress) return SETTLED;
  const action = (kind: ModifyAction['kind'], target: string, parameters?: StringMap): ModifyAction => ({
    ...bound,
    kind,
    target,
    parameters,
    intent: `${claim.uid} ${target}`,
  });
  const stuck = (reason: ModifyWaitReason, message: string) => ({
    wait: { reason, message },
    events: [warning(PERSISTENT_VOLUME_CLAIMS, claim, 'VolumeModifyFailed', message)],
  });
  const { attributesClasses } = view;
  if (!attributesClasses || !view.capabilities.controller.has('MODIFY_VOLUME'))
    return stuck('DriverCannotModify', `CSI driver ${view.driver} cannot modify volumes`);
  if (view.classesForbidden) {
    const message = `the resizer of ${view.driver} needs the right to list and watch volumeattributesclasses`;
    const { wait, events } = stuck('DriverCannotModify', message);
    // Look again later: if the class does not exist, no event tells us that we may now read classes.
    return { wait: { ...wait, until: now + RECHECK_RIGHTS_MS }, events };
  }

  // Until the driver has refused a change it may be working on it, so that change is finished first.
  const begun = progress?.status === 'InProgress' ? attributesClasses.get(progress.target) : undefined;
  if (begun && (begun.name === wanted || !view.refusals.modify.has(claim.uid)))
    return { action: action('modify', begun.name, begun.parameters) };
  // After a failed change the class that the volume had is applied again, since part of the change may have been made.
  if (!wanted || (reached && progress?.status === 'Pending')) return { action: action('cancel', wanted) };

  const onTarget = progress?.target === wanted ? progress.status : undefined;
  const target = attributesClasses.get(wanted);
  if (target?.driver !== view.driver) {
    const why = target ? `is for driver ${target.driver}, not ${view.driver}` : 'does not exist';
    return {
      ...stuck('AttributesClassMissing', `VolumeAttributesClass ${wanted} ${why}`),
      action: onTarget === 'Pending' ? undefined : action('mark-pending', wanted),
    };
  }
  const until = confirmedAt(claim, 'ModifyVolumeError') + view.infeasibleRetryMs;
  if (onTarget !== 'Infeasible' || now >= until) return { action: action('mark-modifying', wanted) };
  const message = conditionOf(claim, 'ModifyVolumeError')?.message ?? 'the driver refuses the parameters';
  return { wait: { reason: 'ModifyInfeasible', message, until } };
}
