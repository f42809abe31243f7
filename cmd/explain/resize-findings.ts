import { decideHandOff, stageOf, type HandOffWaitReason } from '../../controllers/expand/decide-hand-off.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import { lastWarning } from './details.ts';
import { refOf, type Advice, type Finding } from './finding.ts';
import { checkDriver, controllerPending, describe, on, OWNER } from './remedies.ts';
import type { Snapshot } from './snapshot.ts';

const ERROR_CONDITIONS = ['ControllerResizeError', 'NodeResizeError'];
const RESIZE_CONDITIONS = ['Resizing', 'FileSystemResizePending', ...ERROR_CONDITIONS];

export function resizeFindings(view: Snapshot, claim: Claim): Finding[] {
  const object = refOf('pvc', claim);
  const { action, wait } = decideHandOff(view, keyOf(claim));
  if (action) return [controllerPending('expand', object, `name ${action.driver} as its resizer`)];
  // The claim alone tells the stage, to someone who may not read its volume.
  const growsUnseen = view.volumes.hidden && claim.capacity && claim.request.nanos > claim.capacity.nanos;
  const reason = wait?.reason ?? (growsUnseen ? stageOf(claim) : undefined);
  if (!reason) return [];

  const conditions = claim.conditions.filter(({ type }) => RESIZE_CONDITIONS.includes(type));
  const error =
    conditions.find(({ type }) => ERROR_CONDITIONS.includes(type))?.message ??
    lastWarning(view.warnings, claim, 'VolumeResizeFailed')?.message;
  const times = conditions.flatMap(({ lastTransitionTime }) => timeOf(lastTransitionTime) ?? []);
  const { stage, ...advice } = stageFor(view, claim, reason);
  const growth = `growing from ${claim.capacity?.text ?? '0'} to ${claim.request.text}`;
  return [
    {
      reason,
      severity: 'blocking',
      object,
      message: `${growth}: ${stage}${error ? `. The last error was: ${error}` : ''}`,
      since: times.length ? Math.min(...times) : undefined,
      ...advice,
    },
  ];
}

function stageFor(view: Snapshot, claim: Claim, reason: HandOffWaitReason): Advice & { stage: string } {
  const self = refOf('pvc', claim);
  const source = view.volumes.get(claim.volumeName)?.source;
  const driver = source?.driver ?? 'its driver';
  const user = view.pods.by(podsByClaim, keyOf(claim)).find((pod) => pod.nodeName && !pod.terminated);
  const status = claim.resizeStatus ? ` (${claim.resizeStatus})` : '';
  const onNode = (stage: string, advice: string) =>
    user
      ? { stage, ...describe(`the kubelet of node ${user.nodeName}`, refOf('pod', user), advice) }
      : { stage, ...describe(OWNER, self, 'Start a pod that uses the claim') };
  switch (reason) {
    case 'ResizeInfeasible':
      if (claim.resizeStatus?.startsWith('Node'))
        return onNode(
          `the node cannot grow the file system${status}`,
          "Read the error, and the log of the driver's node plugin",
        );
      return {
        stage: `${driver} refuses this size${status}`,
        actor: OWNER,
        advice: `Lower spec.resources.requests.storage to a size that the storage can give, above ${claim.capacity?.text ?? '0'}`,
        remedy: on('edit', self),
      };
    case 'NodeResizePending':
      return onNode(
        user
          ? `the volume has grown, and node ${user.nodeName} has yet to finish the file system${status}`
          : `the volume has grown, and its file system follows when a pod mounts it${status}`,
        'If this lasts, the driver may grow file systems only when it mounts them: restart the pod',
      );
    case 'ExternalExpanding':
      if (source && !source.driver)
        return {
          stage: `a ${source.type} volume has no resizer of its own`,
          ...describe(
            'an external resizer',
            self,
            'Install a resizer for this type, or move the data to a larger volume',
          ),
        };
      return {
        stage:
          (claim.resizeStatus ?? claim.conditions.some(({ type }) => type === 'Resizing'))
            ? `the resizer of ${driver} is growing the volume${status}`
            : `the resizer of ${driver} has not started`,
        ...checkDriver('resizer', driver),
      };
  }
}
