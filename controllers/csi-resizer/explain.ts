import { conditionOf } from '../../pkg/model/claim-status.ts';
import { areBound, type Claim } from '../../pkg/model/claim.ts';
import { blameRequest } from '../../pkg/findings/blame.ts';
import { lastWarning, warningsFor } from '../../pkg/findings/details.ts';
import { classOf } from '../../pkg/findings/error-class.ts';
import { stopPods } from '../../pkg/findings/stop-pods.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Explainer } from '../../pkg/findings/explainer.ts';
import { refOf, withBlame, type Advice, type Finding } from '../../pkg/findings/finding.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import { ADMIN, checkDriver, describe, inSteps, mergePatch, on, OWNER } from '../../pkg/findings/remedies.ts';
import {
  hasLeftoverNodeStatus,
  isWithNode,
  resizeOf,
  resizerToName,
  resizeWaitReason,
  resizingSince,
} from '../../pkg/model/resize.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import { decideModify } from './decide-modify.ts';
import { decideResize, type ResizeWaitReason } from './decide-resize.ts';
import type { ResizerView } from './view.ts';

const usersOf = (view: ClusterSnapshot, claim: Claim): Pod[] =>
  view.pods.by(podsByClaim, keyOf(claim)).filter((pod) => pod.nodeName && !pod.terminated);

function resizeError(view: ClusterSnapshot, claim: Claim): string | undefined {
  if (!isWithNode(resizeOf(claim)))
    return (conditionOf(claim, 'ControllerResizeError') ?? lastWarning(view.warnings, claim, 'VolumeResizeFailed'))
      ?.message;
  // A kubelet before 1.32 tells only the pod.
  const ofPods = usersOf(view, claim)
    .flatMap((pod) =>
      warningsFor(view.warnings, pod, 'VolumeResizeFailed', 'FileSystemResizeFailed', 'FailedMount').map((each) => ({
        ...each,
        pod,
      })),
    )
    .find(
      ({ reason, message, pod }) =>
        (reason !== 'FailedMount' || /expand|resiz/i.test(message)) &&
        (pod.claims.length === 1 || message.includes(claim.volumeName)),
    );
  return (
    conditionOf(claim, 'NodeResizeError') ??
    lastWarning(view.warnings, claim, 'FileSystemResizeFailed') ??
    ofPods
  )?.message;
}

/** A driver that grows volumes only offline says so with FailedPrecondition, or that the volume is in use. */
const needsOffline = (error = ''): boolean =>
  /FailedPrecondition|offline (volume )?(expansion|resiz)|online (volume )?(expansion|resiz)|\b(in[ -]use|is (still |currently )?attached|deallocated|must be (detached|available))\b/i.test(
    error,
  );

/** A resizer also calls a resize infeasible if the disk is gone or the driver cannot grow it, where no size would do. */
const mayBeOfSize = (error = ''): boolean =>
  ['refused', 'out-of-room', 'unknown'].includes(classOf(error)) && !/Unimplemented|(not |un)support/i.test(error);

/** What a resizer sees. Only the driver knows its capabilities, so all are assumed; its refusals show in the errors. */
function resizerView(view: ClusterSnapshot, claim: Claim, error?: string): ResizerView {
  const isInUse = needsOffline(error) && !isWithNode(resizeOf(claim));
  return {
    driver: view.volumes.get(claim.volumeName)?.source.driver ?? '',
    capabilities: { controller: new Set(['EXPAND_VOLUME', 'MODIFY_VOLUME']), node: new Set(['EXPAND_VOLUME']) },
    infeasibleRetryMs: Infinity,
    claims: view.claims,
    volumes: view.volumes,
    pods: view.pods,
    attributesClasses: view.attributesClasses,
    refusals: { resize: new Map(isInUse ? [[claim.uid, 'in-use']] : []), modify: new Map() },
  };
}

function earliest(claim: Claim, types: readonly string[]): number | undefined {
  const times = types.flatMap((type) => timeOf(conditionOf(claim, type)?.lastTransitionTime) ?? []);
  return times.length ? Math.min(...times) : undefined;
}

function resizeFindings(view: ClusterSnapshot, claim: Claim): Finding[] {
  const [object, key] = [refOf('pvc', claim), keyOf(claim)];
  const error = resizeError(view, claim);
  const volume = view.volumes.get(claim.volumeName);
  // The claim alone tells the stage, to someone who may not read its volume.
  const isBound = volume ? areBound(claim, volume) : view.volumes.hidden && claim.capacity !== undefined;
  const grows = isBound && claim.request.nanos > (claim.capacity?.nanos ?? 0n);
  // The expand controller acts first, and explains its own step.
  if (grows && volume && resizerToName(claim, volume)) return [];
  const { wait } = decideResize(resizerView(view, claim, error), key, view.now);
  // Old resizers and servers keep no resize status, so the error alone must tell.
  const isInUse = grows && needsOffline(error) && !isWithNode(resizeOf(claim)) && usersOf(view, claim).length > 0;
  const reason = isInUse ? 'VolumeInUse' : (wait?.reason ?? (grows ? resizeWaitReason(claim) : undefined));
  if (!reason) return [];

  const { stage, ...advice } = stageFor(view, claim, reason);
  const sizes = `from ${claim.capacity?.text ?? '0'} to ${(grows ? claim.request : (claim.allocated ?? claim.request)).text}`;
  const message = `growing ${sizes}: ${stage}${error ? `. The last error was: ${error}` : ''}`;
  const finding = { reason, object, message, since: resizingSince(claim), ...advice };
  const isNodes = isWithNode(resizeOf(claim));
  // These stages have a remedy of their own, whatever the error was.
  if (reason === 'VolumeInUse' || hasLeftoverNodeStatus(claim) || (volume && !volume.source.driver)) return [finding];
  const isTakenUp = !isNodes && (claim.resizeStatus ?? conditionOf(claim, 'Resizing')) !== undefined;
  const [pod] = usersOf(view, claim);
  // With no pod, no node is trying, and its last error may be out of date.
  if (isNodes && !pod) return [finding];
  const request = { error, object, claim, volume, pod, node: pod?.nodeName, driver: volume?.source.driver };
  const blame = blameRequest(view, { ...request, isTakenUp, operation: isNodes ? 'node-expand' : 'expand' });
  const isOfSize = reason === 'ResizeInfeasible' && !isNodes && !blame?.detail && mayBeOfSize(error);
  return [isOfSize ? finding : withBlame(finding, blame)];
}

/** A change of the claim's VolumeAttributesClass. */
function modifyFindings(view: ClusterSnapshot, claim: Claim): Finding[] {
  const resizer = resizerView(view, claim);
  const { action, wait } = decideModify(resizer, keyOf(claim), view.now);
  if (!action && !wait) return [];
  const object = refOf('pvc', claim);
  const common = {
    object,
    since: earliest(claim, ['ModifyingVolume', 'ModifyVolumeError']),
  } as const;
  if (wait && !view.attributesClasses.hidden) {
    const advice = 'Create a VolumeAttributesClass that the driver accepts, or name another in the claim';
    return [
      {
        ...common,
        reason: wait.reason,
        message: wait.message,
        actor: OWNER,
        advice,
        remedy: ['get', 'volumeattributesclass'],
      },
    ];
  }
  const error = conditionOf(claim, 'ModifyVolumeError')?.message;
  const message = `the resizer of ${resizer.driver} has yet to apply VolumeAttributesClass ${claim.attributesClass || 'none'}${error ? `. The last error was: ${error}` : ''}`;
  const finding: Finding = {
    ...common,
    reason: 'ExternalModifying',
    message,
    ...checkDriver('resizer', resizer.driver),
  };
  const request = { error, object, claim, volume: view.volumes.get(claim.volumeName), driver: resizer.driver };
  return [withBlame(finding, blameRequest(view, { ...request, operation: 'modify' }))];
}

function stageFor(
  view: ClusterSnapshot,
  claim: Claim,
  reason: 'ExternalExpanding' | ResizeWaitReason,
): Advice & { stage: string } {
  const self = refOf('pvc', claim);
  const source = view.volumes.get(claim.volumeName)?.source;
  const driver = source?.driver ?? 'its driver';
  const users = usersOf(view, claim);
  const [user] = users;
  const status = claim.resizeStatus ? ` (${claim.resizeStatus})` : '';
  const onNode = (stage: string, advice: string) =>
    user
      ? { stage, ...describe(`the kubelet of node ${user.nodeName}`, refOf('pod', user), advice) }
      : { stage, ...describe(OWNER, self, 'Start a pod that uses the claim') };
  switch (reason) {
    case 'ResizeInfeasible':
      if (isWithNode(resizeOf(claim)))
        return onNode(
          `the node cannot grow the file system${status}`,
          "Read the error, and the log of the driver's node plugin",
        );
      return {
        stage: `${driver} refuses ${mayBeOfSize(resizeError(view, claim)) ? 'this size' : 'the request'}${status}`,
        actor: OWNER,
        advice: `Lower spec.resources.requests.storage to a size that the storage can give, above ${claim.capacity?.text ?? '0'}`,
        remedy: on('edit', self),
      };
    case 'NodeResizePending': {
      if (!user) return onNode(`the volume has grown, and its file system follows when a pod mounts it${status}`, '');
      const { how, stop } = stopPods(view, users, 'replace');
      const advice = `The kubelet does this within minutes. If it lasts, the driver may grow file systems only when it mounts them: replace the pod. ${how}`;
      return {
        stage: `the volume has grown, and node ${user.nodeName} has yet to finish the file system${status}`,
        ...inSteps(`the kubelet of node ${user.nodeName}`, advice, stop, self),
      };
    }
    case 'VolumeInUse': {
      const { how, stop, resume } = stopPods(view, users, 'keep-stopped');
      const grown = `--for=jsonpath={.spec.capacity.storage}=${claim.request.text}`;
      const wait = { args: on('wait', { kind: 'pv', name: claim.volumeName }, grown, '--timeout=10m') };
      const advice = `Stop its pods, and start them again when the volume has grown; the wait ends in an error if the driver rounds the size up. ${how}`;
      return {
        stage: `${driver} grows a volume only while no pod uses it`,
        ...inSteps(OWNER, advice, [...stop, wait, ...resume], self),
      };
    }
    case 'DriverCannotExpand':
    case 'ExternalExpanding':
      if (hasLeftoverNodeStatus(claim))
        return {
          stage: `an old kubelet finished the last resize and left its status behind${status}, which stops external-resizer`,
          actor: ADMIN,
          advice: 'Clear the status, so that the resizer starts',
          remedy: mergePatch(self, { status: { allocatedResourceStatuses: null } }, '--subresource=status'),
        };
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
          claim.resizeStatus || conditionOf(claim, 'Resizing')
            ? `the resizer of ${driver} is growing the volume${status}`
            : `the resizer of ${driver} has not started`,
        ...checkDriver('resizer', driver),
      };
  }
}

export const explainer: Explainer = {
  claim: (view, claim) => [...resizeFindings(view, claim), ...modifyFindings(view, claim)],
};
