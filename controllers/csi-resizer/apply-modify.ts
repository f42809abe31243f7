import { CsiError, hasCode, isFinal } from '../../pkg/csi/errors.ts';
import { writeOutcome } from '../../pkg/csi/outcome.ts';
import { readSecrets } from '../../pkg/csi/secrets.ts';
import { conditionOf, withConditions } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { normal, warning } from '../../pkg/model/decision.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import type { ClaimStatusPatch } from '../../pkg/model/patch.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import type { ModifyAction } from './decide-modify.ts';
import { withSpec, type Resizer } from './resizer.ts';

const CONDITIONS = ['ModifyingVolume', 'ModifyVolumeError'];
const SECRET_NAME = 'volume.kubernetes.io/controller-modify-secret-name';
const SECRET_NAMESPACE = 'volume.kubernetes.io/controller-modify-secret-namespace';

const progress = (target: string, status: string) => ({ targetVolumeAttributesClassName: target, status });

/** Writes to the claim's status, unless the claim moved on to another modification while the driver was called. */
function writeClaim(
  { claims }: Resizer,
  { claim, target }: ModifyAction,
  statusFor: (now: Claim) => ClaimStatusPatch | undefined,
) {
  const patchFor = (now: Claim) => {
    const status = now.modifyStatus?.target === target ? statusFor(now) : undefined;
    return status && { status };
  };
  return writeOutcome(claims, claim, patchFor, 'status');
}

async function askDriver(resizer: Resizer, action: ModifyAction): Promise<void> {
  const { name, spec, annotations } = withSpec(resizer, action);
  const own = { name: annotations[SECRET_NAME], namespace: annotations[SECRET_NAMESPACE] };
  const names = {
    'csi.storage.k8s.io/pvc/name': action.claim.name,
    'csi.storage.k8s.io/pvc/namespace': action.claim.namespace,
    'csi.storage.k8s.io/pv/name': name,
  };
  await resizer.call('ControllerModifyVolume', {
    volumeId: spec.csi.volumeHandle,
    mutableParameters: { ...action.parameters, ...(resizer.extraModifyMetadata && names) },
    secrets: await readSecrets(
      resizer.context.client,
      own.name && own.namespace ? own : spec.csi.controllerExpandSecretRef,
    ),
  });
}

/** False if the error is to be retried with the usual backoff. */
async function recordFailure(resizer: Resizer, action: ModifyAction, error: unknown): Promise<boolean> {
  const { context, refusals } = resizer;
  context.recorder.event(warning(PERSISTENT_VOLUME_CLAIMS, action.claim, 'VolumeModifyFailed', messageOf(error)));
  if (isFinal(error)) refusals.modify.set(action.claim.uid, 'failed');
  const infeasible = hasCode(error, 'InvalidArgument');
  const reason = error instanceof CsiError ? error.code : undefined;
  const failed = { type: 'ModifyVolumeError', reason, message: messageOf(error) };
  await writeClaim(resizer, action, (now) => {
    if (!infeasible && conditionOf(now, failed.type)?.message === failed.message) return undefined;
    return {
      modifyVolumeStatus: progress(action.target, infeasible ? 'Infeasible' : 'InProgress'),
      conditions: withConditions(now, context.clock.now(), [], failed),
    };
  });
  return infeasible;
}

export async function applyModify(resizer: Resizer, action: ModifyAction): Promise<unknown> {
  const { context, claims, volumes, refusals } = resizer;
  const { claim, volume, target } = action;
  const now = context.clock.now();
  const write = (status: ClaimStatusPatch) => claims.patch(claim, { status }, 'status');
  const normalEvent = (reason: string, message: string) =>
    context.recorder.event(normal(PERSISTENT_VOLUME_CLAIMS, claim, reason, message));
  const over = (current: Claim): ClaimStatusPatch => ({
    modifyVolumeStatus: null,
    conditions: withConditions(current, now, CONDITIONS),
  });
  switch (action.kind) {
    case 'mark-pending':
      return write({ modifyVolumeStatus: progress(target, 'Pending') });
    case 'mark-modifying': {
      const modifying = { type: 'ModifyingVolume', message: `Applying VolumeAttributesClass ${target}.` };
      const conditions = withConditions(claim, now, CONDITIONS, modifying);
      await write({ modifyVolumeStatus: progress(target, 'InProgress'), conditions });
      return normalEvent('VolumeModify', `applying VolumeAttributesClass ${target} to volume ${volume.name}`);
    }
    case 'cancel':
      await write(over(claim));
      return normalEvent('VolumeModifyCanceled', `volume ${volume.name} is no longer being modified`);
    case 'modify':
      refusals.modify.delete(claim.uid);
      try {
        await askDriver(resizer, action);
      } catch (error) {
        if (!context.signal.aborted && (await recordFailure(resizer, action, error))) return;
        throw error;
      }
      await writeOutcome(volumes, withSpec(resizer, action), () => ({ spec: { volumeAttributesClassName: target } }));
      await writeClaim(resizer, action, (current) => ({ ...over(current), currentVolumeAttributesClassName: target }));
      return normalEvent('VolumeModifySuccessful', `volume ${volume.name} now has VolumeAttributesClass ${target}`);
  }
}
