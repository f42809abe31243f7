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
 * Whether the pod can be emptying the volume. Anyone who may create pods can copy a recycler's name, annotation and
 * command, so only the path that it mounts ties it to the volume. Whoever can mount that could erase the data anyway.
 */
const mountsVolume = (volume: Volume | undefined, pod: Pod): boolean =>
  volume?.recyclablePath !== undefined && volume.recyclablePath === pod.recycler?.path;

const isInRecyclerNamespace = (view: BinderView, pod: Pod): boolean =>
  view.recyclerRuns?.isInRecyclerNamespace(pod) !== false;

/** The API server binds no pod that is being deleted, so an unscheduled one never runs, whatever finalizer keeps it. */
const mayBeErasing = (pod: Pod): boolean => !hasEnded(pod) && (pod.deletedAt === undefined || Boolean(pod.nodeName));

/** Whether the pod's success shows that the volume is empty. */
export function isOwnRecycler(view: BinderView, volume: Volume, pod: Pod): boolean {
  return (
    volume.reclaimPolicy === 'Recycle' &&
    pod.recycler?.job === recycleJob(volume) &&
    mountsVolume(volume, pod) &&
    isInRecyclerNamespace(view, pod) &&
    view.recyclerRuns?.runsRecycler(pod) !== false &&
    // A finalizer could keep a deleted one for ever, and no other would be started.
    (pod.deletedAt === undefined || pod.phase === 'Succeeded')
  );
}

export interface RecyclerPods {
  readonly own: Pod | undefined;
  /** These mount the volume for an earlier claim, or were left by kube-controller-manager. */
  readonly stale: readonly Pod[];
  /** These mount something else: the path of a deleted volume of this name, or a tenant's own share. */
  readonly strays: readonly Pod[];
}

export function recyclerPodsOf(view: BinderView, volumeName: string): RecyclerPods {
  const volume = view.volumes.get(volumeName);
  const pods = view.pods.by(recyclersByVolume, volumeName).filter((pod) => isInRecyclerNamespace(view, pod));
  const own = volume && pods.find((pod) => isOwnRecycler(view, volume, pod));
  // Unless the policy is Recycle, a pod without our annotation is someone else's, and must not be deleted.
  const isStale = (pod: Pod): boolean =>
    pod !== own && mountsVolume(volume, pod) && (volume?.reclaimPolicy === 'Recycle' || pod.recycler?.job !== '');
  const isStray = (pod: Pod): boolean =>
    pod.recycler?.path !== undefined &&
    pod.recycler.job.includes('/') &&
    !mountsVolume(volume, pod) &&
    view.recyclerRuns?.runsRecycler(pod) === true;
  return { own, stale: pods.filter(isStale), strays: pods.filter(isStray) };
}

/**
 * A stale recycler that still runs would erase the next claim's data, so the volume takes no step but its release
 * until that pod has stopped. Every other leftover is deleted when the volume has nothing to do, and never holds it up.
 */
export function withoutStaleRecyclers({ stale, strays }: RecyclerPods, decision: VolumeDecision): VolumeDecision {
  const next = decision.action?.kind;
  const erasing = stale.find(mayBeErasing);
  if (erasing && next !== 'release') return removeRecycler(erasing);
  // An ended recycler goes before its successor starts, which can then have the usual name.
  if (next !== undefined && next !== 'start-recycler') return decision;
  const removable = next === undefined ? [...stale, ...strays] : stale;
  const leftover = removable.find(({ deletedAt }) => deletedAt === undefined);
  return leftover ? { ...decision, ...removeRecycler(leftover) } : decision;
}

function removeRecycler(pod: Pod): VolumeDecision {
  if (pod.deletedAt === undefined) return { action: { kind: 'remove-recycler', intent: pod.uid, pod } };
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
  // If a new claim has taken the name, the pods that name it use that claim's volume, not this one.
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
