import { hasCode, isFinal } from '../../pkg/csi/errors.ts';
import { writeOutcome } from '../../pkg/csi/outcome.ts';
import { readSecrets } from '../../pkg/csi/secrets.ts';
import { conditionOf, RESIZE_CONDITIONS, resizeFinished, withConditions } from '../../pkg/model/claim-status.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { accessModeOf, capabilityOf } from '../../pkg/model/csi-volume.ts';
import { normal, warning } from '../../pkg/model/decision.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { isMigratedType } from '../../pkg/model/in-tree.ts';
import { NODE_EXPANSION_NOT_REQUIRED, PRE_RESIZE_CAPACITY, STORAGE_RESIZER } from '../../pkg/model/names.ts';
import type { Patch } from '../../pkg/model/patch.ts';
import { fromBytes, toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import { isWithResizer, resizeOf, resizingTo, type Resize } from '../../pkg/model/resize.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import type { WireClaim } from '../../pkg/model/wire.ts';
import type { ResizeAction } from './decide-resize.ts';
import { withSpec, type Resizer } from './resizer.ts';

const MAX_BYTES = 2n ** 63n - 1n;
const IN_PROGRESS = 'ControllerResizeInProgress';
const INFEASIBLE = 'ControllerResizeInfeasible';

/** The driver answered, but not with the size that was asked for. */
class ShortReply extends Error {}
/** The size is too large for a CSI request. */
class BeyondProtocol extends Error {}

function marked({ driver, context }: Resizer, claim: Claim, { size, volume }: ResizeAction): Patch<WireClaim> {
  const resizer = isMigratedType(volume.source.type) ? driver.name : undefined;
  return {
    metadata: { annotations: { [NODE_EXPANSION_NOT_REQUIRED]: null, [STORAGE_RESIZER]: resizer } },
    status: {
      allocatedResources: { storage: size.text },
      allocatedResourceStatuses: { storage: IN_PROGRESS },
      conditions: withConditions(claim, context.clock.now(), RESIZE_CONDITIONS, resizingTo(size)),
    },
  };
}

function handedOver(claim: Claim, size: Quantity, now: number): Patch<WireClaim> {
  const message = 'Waiting for user to (re-)start a pod to finish file system resize of volume on node.';
  const pending = { type: 'FileSystemResizePending', message };
  return {
    metadata: { annotations: { [NODE_EXPANSION_NOT_REQUIRED]: null } },
    status: {
      allocatedResources: { storage: size.text },
      allocatedResourceStatuses: { storage: 'NodeResizePending' },
      conditions: withConditions(claim, now, RESIZE_CONDITIONS, resizingTo(size), pending),
    },
  };
}

const nodeMustResize = (claim: Claim) =>
  normal(PERSISTENT_VOLUME_CLAIMS, claim, 'FileSystemResizeRequired', 'Require file system resize of volume on node');

/** Writes to the claim, unless it moved on to another resize while the driver was called. */
function writeClaim(
  { claims }: Resizer,
  { claim, size }: ResizeAction,
  patchFor: (now: Claim) => Patch<WireClaim> | undefined,
) {
  const isOurs = (resize: Resize): boolean => isWithResizer(resize) && resize.size?.nanos === size.nanos;
  return writeOutcome(claims, claim, (now) => (isOurs(resizeOf(now)) ? patchFor(now) : undefined), 'status');
}

/** A retry of an infeasible size keeps that status until the driver gives another answer. */
const leaveInfeasible = (resizer: Resizer, action: ResizeAction): Promise<boolean> =>
  writeClaim(resizer, action, (now) => (resizeOf(now).stage === INFEASIBLE ? marked(resizer, now, action) : undefined));

async function askDriver(resizer: Resizer, action: ResizeAction): Promise<{ size: Quantity; needsNode: boolean }> {
  const { context, driver, call } = resizer;
  const { controller } = driver.capabilities;
  if (!controller.has('EXPAND_VOLUME')) return { size: action.size, needsNode: true };
  const { spec, source } = withSpec(resizer, action);
  const bytes = toBytes(action.size);
  if (bytes > MAX_BYTES) throw new BeyondProtocol(`${action.size.text} is more than CSI can express`);
  const reply = await call(
    'ControllerExpandVolume',
    {
      volumeId: spec.csi.volumeHandle,
      capacityRange: { requiredBytes: String(bytes) },
      volumeCapability: capabilityOf(
        spec,
        accessModeOf(spec.accessModes ?? [], controller.has('SINGLE_NODE_MULTI_WRITER')),
      ),
      secrets: await readSecrets(context.client, spec.csi.controllerExpandSecretRef),
    },
    source,
  );
  const granted = BigInt(reply.capacityBytes ?? 0);
  if (granted < bytes) throw new ShortReply(`the driver reported ${granted} bytes, where ${bytes} were required`);
  return { size: fromBytes(granted), needsNode: reply.nodeExpansionRequired ?? false };
}

/** False if the error is to be retried with the usual backoff. */
async function recordFailure(resizer: Resizer, action: ResizeAction, error: unknown): Promise<boolean> {
  const { context, driver, refusals } = resizer;
  const { claim, volume } = action;
  const message = `resize volume "${volume.name}" by resizer "${driver.name}" failed: ${messageOf(error)}`;
  context.recorder.event(warning(PERSISTENT_VOLUME_CLAIMS, claim, 'VolumeResizeFailed', message));
  const infeasible = error instanceof BeyondProtocol || hasCode(error, 'InvalidArgument', 'OutOfRange', 'NotFound');
  if (!infeasible && !isFinal(error) && !(error instanceof ShortReply)) {
    await leaveInfeasible(resizer, action);
    return false;
  }
  refusals.resize.set(claim.uid, hasCode(error, 'FailedPrecondition') ? 'in-use' : 'failed');
  const failed = {
    type: 'ControllerResizeError',
    reason: infeasible ? 'Infeasible' : undefined,
    message: `failed to expand pvc with ${messageOf(error)}`,
  };
  await writeClaim(resizer, action, (now) => {
    const unchanged = resizeOf(now).stage === IN_PROGRESS && conditionOf(now, failed.type)?.message === failed.message;
    if (unchanged && !infeasible) return undefined;
    return {
      status: {
        allocatedResourceStatuses: { storage: infeasible ? INFEASIBLE : IN_PROGRESS },
        conditions: withConditions(now, context.clock.now(), [], failed),
      },
    };
  });
  if (infeasible) context.log.warn('the size is infeasible', { volume: volume.name, error: messageOf(error) });
  return infeasible;
}

async function expand(resizer: Resizer, action: ResizeAction): Promise<void> {
  const { context, volumes, refusals } = resizer;
  const { claim } = action;
  const volume = withSpec(resizer, action);
  const normalEvent = (reason: string, message: string) =>
    context.recorder.event(normal(PERSISTENT_VOLUME_CLAIMS, claim, reason, message));
  normalEvent('Resizing', `External resizer is resizing volume ${volume.name}`);
  refusals.resize.delete(claim.uid);
  let granted;
  try {
    granted = await askDriver(resizer, action);
  } catch (error) {
    if (!context.signal.aborted && (await recordFailure(resizer, action, error))) return;
    throw error;
  }
  const { size } = granted;
  // Store that the node must follow. After a crash, the repeated call may no longer ask for a node expansion.
  const pending = granted.needsNode || PRE_RESIZE_CAPACITY in volume.annotations;
  const needsNode = pending && size.nanos > (claim.capacity?.nanos ?? 0n);
  await leaveInfeasible(resizer, action);
  await writeOutcome(volumes, volume, (now) => {
    const spec = size.nanos > now.capacity.nanos ? { capacity: { storage: size.text } } : undefined;
    const annotations = { [PRE_RESIZE_CAPACITY]: (claim.capacity ?? now.capacity).text };
    const metadata = needsNode && !(PRE_RESIZE_CAPACITY in now.annotations) ? { annotations } : undefined;
    return spec || metadata ? { spec, metadata } : undefined;
  });
  const finished = (now: Claim): Patch<WireClaim> => ({
    metadata: { annotations: { [NODE_EXPANSION_NOT_REQUIRED]: 'true' } },
    status: resizeFinished(now, size, context.clock.now()),
  });
  const patchFor = needsNode ? (now: Claim) => handedOver(now, action.size, context.clock.now()) : finished;
  if (!(await writeClaim(resizer, action, patchFor))) return;
  if (needsNode) context.recorder.event(nodeMustResize(claim));
  else normalEvent('VolumeResizeSuccessful', 'Resize volume succeeded');
}

export async function applyResize(resizer: Resizer, action: ResizeAction): Promise<unknown> {
  const { context, claims, volumes } = resizer;
  const { claim, volume, size } = action;
  switch (action.kind) {
    case 'mark':
      return claims.patch(claim, marked(resizer, claim, action), 'status');
    case 'expand':
      return expand(resizer, action);
    case 'hand-over':
      await claims.patch(claim, handedOver(claim, size, context.clock.now()), 'status');
      return context.recorder.event(nodeMustResize(claim));
    case 'abandon': {
      const allocatedResources = { storage: claim.capacity?.text ?? null };
      const status = { ...resizeFinished(claim, undefined, context.clock.now()), allocatedResources };
      return claims.patch(claim, { status }, 'status');
    }
    case 'forget-old-size':
      return volumes.patch(volume, { metadata: { annotations: { [PRE_RESIZE_CAPACITY]: null } } });
  }
}
