import { normal, warning } from '../../pkg/model/decision.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { hasEnded, type Pod } from '../../pkg/model/pod.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { PERSISTENT_VOLUMES as VOLUMES } from '../../pkg/model/resources.ts';
import type { ClaimRef, Volume } from '../../pkg/model/volume.ts';
import type { VolumeDecision } from './actions.ts';
import { podsTopic, type BinderView } from './view.ts';

const recyclersByVolume: Index<Pod> = (pod) => pod.recycler?.volumeName;

/** Names one run, so that the success of an earlier one is never taken for this one's. */
const recycleJob = ({ uid, claimRef }: Volume): string => `${uid}/${claimRef?.uid ?? ''}`;

/**
 * Whether the pod can be emptying the volume. Any tenant can copy a recycler's name and annotation. One that can also
 * mount the volume's path, in the recyclers' namespace, could have read the data anyway.
 */
function isRecyclerOf(view: BinderView, volume: Volume | undefined, pod: Pod): boolean {
  if (!pod.recycler?.path || view.recyclerRuns?.isInRecyclerNamespace(pod) === false) return false;
  if (volume?.recyclablePath === pod.recycler.path) return true;
  // Its volume is gone or was replaced, so there is no path to compare.
  return pod.recycler.job.includes('/') && view.recyclerRuns?.runsRecycler(pod) === true;
}

/** Whether the pod's success shows that the volume is empty. */
export function isOwnRecycler(view: BinderView, volume: Volume, pod: Pod): boolean {
  return (
    volume.reclaimPolicy === 'Recycle' &&
    pod.recycler?.job === recycleJob(volume) &&
    pod.recycler.path === volume.recyclablePath &&
    isRecyclerOf(view, volume, pod) &&
    view.recyclerRuns?.runsRecycler(pod) !== false
  );
}

export interface RecyclerPods {
  readonly own: Pod | undefined;
  /** Of an earlier claim or volume, or left by kube-controller-manager. */
  readonly stale: readonly Pod[];
}

export function recyclerPodsOf(view: BinderView, volumeName: string): RecyclerPods {
  const volume = view.volumes.get(volumeName);
  const pods = view.pods.by(recyclersByVolume, volumeName).filter((pod) => isRecyclerOf(view, volume, pod));
  const own = volume && pods.find((pod) => isOwnRecycler(view, volume, pod));
  // Under any other policy, a pod without our annotation is none of the binder's business.
  const isStale = (pod: Pod): boolean =>
    pod !== own && (volume?.reclaimPolicy === 'Recycle' || pod.recycler?.job !== '');
  return { own, stale: pods.filter(isStale) };
}

/** A recycler that still runs would erase the next claim's data, so it goes before the volume takes any other step. */
export function withoutStaleRecyclers({ stale }: RecyclerPods, decision: VolumeDecision): VolumeDecision {
  const running = stale.find((pod) => !hasEnded(pod));
  if (running) return removeRecycler(running);
  const ended = stale.find(({ deletedAt }) => deletedAt === undefined);
  const wouldTakeItsName = decision.action?.kind === 'start-recycler';
  return ended && (!decision.action || wouldTakeItsName) ? removeRecycler(ended) : decision;
}

function removeRecycler(pod: Pod): VolumeDecision {
  if (pod.deletedAt === undefined) return { action: { kind: 'remove-recycler', pod } };
  const message = `the earlier recycler pod ${keyOf(pod)} is still being deleted`;
  return { wait: { reason: 'Recycling', message, since: pod.deletedAt } };
}

export function failReclaim(volume: Volume, reason: string, message: string): VolumeDecision {
  const wakeOn = volume.claimRef && [podsTopic(keyOf(volume.claimRef))];
  if (volume.phase === 'Failed')
    return { wait: { reason: 'ReclaimFailed', message, since: volume.phaseSince, wakeOn } };
  return { action: { kind: 'mark-failed', volume, event: warning(VOLUMES, volume, reason, message) } };
}

function decideStart(view: BinderView, volume: Volume, claimKey: string, now: number): VolumeDecision {
  // If the name belongs to a new claim, its pods are that claim's.
  const users = view.claims.get(claimKey) ? [] : view.pods.by(podsByClaim, claimKey).filter((pod) => !pod.terminated);
  if (users.length) {
    const message = `Volume is used by pods: ${users.map(keyOf).sort().join()}`;
    return {
      wait: { reason: 'RecycleBlocked', message, wakeOn: [podsTopic(claimKey)] },
      events: [normal(VOLUMES, volume, 'VolumeFailedRecycle', message)],
    };
  }
  if (!volume.recyclablePath) {
    const message = `Only nfs and hostPath volumes can be recycled, not ${volume.source.type}`;
    return failReclaim(volume, 'VolumeFailedRecycle', message);
  }
  const until = view.recyclerRuns?.retryAt(volume.name) ?? now;
  if (until <= now) return { action: { kind: 'start-recycler', volume, job: recycleJob(volume) } };
  return { wait: { reason: 'ReclaimFailed', message: volume.message, since: volume.phaseSince, until } };
}

/** For a released volume with the Recycle policy. */
export function decideRecycle(
  view: BinderView,
  volume: Volume,
  claimRef: ClaimRef,
  pod: Pod | undefined,
  now: number,
): VolumeDecision {
  if (!pod) return decideStart(view, volume, keyOf(claimRef), now);
  if (pod.phase === 'Succeeded') return { action: { kind: 'finish-recycling', volume } };
  if (pod.phase === 'Failed') {
    if (volume.phase === 'Failed') return removeRecycler(pod);
    const why = pod.recycler?.message || `pod ${keyOf(pod)} ended with an error`;
    return failReclaim(volume, 'VolumeFailedRecycle', `Recycle failed: ${why}`);
  }
  const message = `Recycler pod: ${keyOf(pod)} is ${pod.phase}`;
  return {
    wait: { reason: 'Recycling', message, since: pod.createdAt },
    events: [normal(VOLUMES, volume, 'RecyclerPod', message)],
  };
}
