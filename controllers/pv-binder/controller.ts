import { claimsByVolume, volumesByClaim } from '../../pkg/model/indexes.ts';
import { Claims, Pods, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { BIND_COMPLETED } from '../../pkg/model/names.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import type { VolumeAction } from './actions.ts';
import { applyToClaim, applyToVolume, type BinderTools } from './apply.ts';
import { decideClaim, type ClaimAction, type ClaimDecision } from './decide-claim.ts';
import { boundByVolume, completedByVolume, previouslyBoundClaims } from './decide-previous-claim.ts';
import { isOwnRecycler } from './decide-recycle.ts';
import { decideVolume } from './decide-volume.ts';
import { AssumeCache } from './assume-cache.ts';
import { Keeper, volumesWithWait } from './keeper.ts';
import { BinderMetrics } from './metrics.ts';
import { DEFAULT_RECYCLERS, type Recyclers } from './recycler-pod.ts';
import { RecyclerRuns } from './recycler-runs.ts';
import { classTopic, DEFAULT_CLASS_TOPIC, podsTopic, type BinderView } from './view.ts';

export interface BinderSettings {
  readonly dynamicProvisioning?: boolean;
  readonly recyclers?: Recyclers;
}

function start(context: Context, { dynamicProvisioning = true, recyclers = DEFAULT_RECYCLERS }: BinderSettings): void {
  const { clock, recorder } = context;
  const volumes = context.cachedClient(Volumes);
  const claims = context.cachedClient(Claims);
  const classes = context.cachedClient(StorageClasses);
  const pods = context.cachedClient(Pods);
  const recyclerRuns = new RecyclerRuns(clock, recyclers);
  const keeper = new Keeper(context);

  const wakeNamingClaims = (volumeName: string): void =>
    claims.by(claimsByVolume, volumeName).forEach((claim) => claimLoop.add(keyOf(claim)));
  const hasPreviouslyBoundClaim = (volumeName: string): boolean => previouslyBoundClaims(claims, volumeName).length > 0;
  const assumeCache = new AssumeCache(volumes, {
    hasPreviouslyBoundClaim,
    wakeClaim: (key) => claimLoop.add(key),
    wakeNamingClaims,
  });
  const view: BinderView = {
    volumes,
    claims,
    classes,
    pods,
    dynamicProvisioning,
    freeMatch: (claim) => assumeCache.match(claim),
    assumedFor: (volume) => assumeCache.assumedFor(volume),
    keeping: keeper,
    recyclerRuns,
  };
  const tools: BinderTools = {
    volumes,
    claims,
    pods,
    assumeCache,
    keeper,
    recyclers,
    recyclerRuns,
    recorder,
    withLeaseDeadline: (kind, check) => context.withLeaseDeadline(kind, check),
    metrics: new BinderMetrics(context, volumes, claims, classes),
  };

  const claimLoop = context.loop<ClaimAction, ClaimDecision>({
    name: 'claims',
    decide: (key) => decideClaim(view, key),
    decided: (key, { wantsFreeVolume, action }) =>
      assumeCache.claimDecided(key, wantsFreeVolume ? claims.get(key) : undefined, action?.kind === 'reserve-volume'),
    followsOn: ({ kind }) => kind === 'mark-volume-bound' || kind === 'mark-claim-bound',
    apply: (action, decideAgain) => applyToClaim(tools, action, decideAgain),
  });
  const volumeLoop = context.loop<VolumeAction>({
    name: 'volumes',
    workers: 32,
    decide: (name, now) => decideVolume(view, name, now),
    apply: (action, decideAgain) => applyToVolume(tools, action, decideAgain),
  });

  keeper.start(volumeLoop);
  volumes.onChange(({ name }, before, after) => {
    assumeCache.volumeChanged(name, before, after);
    if (!after?.claimRef?.uid) recyclerRuns.forget(name);
    volumeLoop.add(name);
    wakeNamingClaims(name);
    for (const claimRef of [before?.claimRef, after?.claimRef]) if (claimRef) claimLoop.add(keyOf(claimRef));
  });
  claims.onChange((claim, before, after) => {
    const key = keyOf(claim);
    claimLoop.add(key);
    if (!after || after.volumeName) assumeCache.forgetClaim(claim);
    const named = volumes.get(claim.volumeName);
    const mayHaveRight = [before, after].some((each) => each && BIND_COMPLETED in each.annotations);
    if (named && !named.claimRef && mayHaveRight) {
      wakeNamingClaims(named.name);
      assumeCache.offer(named.name);
    }
    if (before?.volumeName !== after?.volumeName)
      for (const { name } of volumes.by(volumesByClaim, key)) volumeLoop.add(name);
  });
  classes.onChange(({ name, isDefault }) => {
    claimLoop.wake(classTopic(name));
    if (isDefault) claimLoop.wake(DEFAULT_CLASS_TOPIC);
  });
  pods.onChange((pod, before, after) => {
    if (before?.nodeName !== after?.nodeName || before?.terminated !== after?.terminated) {
      for (const loop of [claimLoop, volumeLoop]) for (const key of pod.claims) loop.wake(podsTopic(key));
    }
    if (!pod.recycler) return;
    const { volumeName } = pod.recycler;
    const volume = volumes.get(volumeName);
    // The pause before the next attempt starts when the failed pod is deleted, even if a finalizer keeps it.
    const isDeleted = !after || after.deletedAt !== undefined;
    if (isDeleted && before?.phase === 'Failed' && volume && isOwnRecycler(view, volume, before))
      recyclerRuns.failed(volumeName);
    volumeLoop.add(volumeName);
  });

  const unbound = [...claims.values()].filter((each) => !boundByVolume(each)).sort((a, b) => a.createdAt - b.createdAt);
  // A claim that names its volume goes first, so that a claim which would take any volume does not take that one.
  claimLoop.addBacklog(unbound.filter(({ volumeName }) => volumeName).map(keyOf));
  claimLoop.addBacklog(unbound.filter(({ volumeName }) => !volumeName).map(keyOf));
  claimLoop.addBacklog(claims.keys());
  volumeLoop.addBacklog(volumes.recentlyChanged().map(({ key }) => key));
  volumeLoop.addBacklog(claims.recentlyChanged().flatMap(({ related }) => related || []));
  volumeLoop.addBacklog(volumes.keys());
  for (const pod of pods.values()) if (pod.recycler) volumeLoop.add(pod.recycler.volumeName, 'backlog');
}

export function pvBinder(settings: BinderSettings = {}): Controller {
  return {
    name: 'pv-binder',
    leaseName: ownLease('pv-binder'),
    settings: { dynamicProvisioning: settings.dynamicProvisioning },
    eventSource: 'persistentvolume-controller',
    watches: [Volumes, Claims, StorageClasses, Pods],
    prepare(buildIndexes) {
      buildIndexes(Volumes, [volumesByClaim, volumesWithWait]);
      buildIndexes(Claims, [claimsByVolume, completedByVolume, boundByVolume]);
    },
    start: (context) => start(context, settings),
  };
}
