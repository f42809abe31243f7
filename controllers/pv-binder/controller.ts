import { claimsByVolume, volumesByClaim } from '../../pkg/model/indexes.ts';
import { Claims, Pods, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { BIND_COMPLETED } from '../../pkg/model/names.ts';
import { RECYCLER_PREFIX } from '../../pkg/model/pod.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import { backoffDelay } from '../../pkg/time/backoff.ts';
import { applyToClaim, applyToVolume, type BinderTools } from './apply.ts';
import { decideClaim, type ClaimAction } from './decide-claim.ts';
import { decideVolume, type VolumeAction } from './decide-volume.ts';
import { Ledger } from './ledger.ts';
import { BinderMetrics } from './metrics.ts';
import { DEFAULT_RECYCLERS, type Recyclers } from './recycler-pod.ts';
import { classTopic, DEFAULT_CLASS_TOPIC, podsTopic, type BinderView } from './view.ts';

export interface BinderSettings {
  readonly dynamicProvisioning?: boolean;
  readonly recyclers?: Recyclers;
}

const RECYCLE_BACKOFF = { initialMs: 10_000, maxMs: 600_000 };

function start(context: Context, { dynamicProvisioning = true, recyclers = DEFAULT_RECYCLERS }: BinderSettings): void {
  const { clock, record } = context;
  const volumes = context.collection(Volumes);
  const claims = context.collection(Claims);
  const classes = context.collection(StorageClasses);
  const pods = context.collection(Pods);
  const failedScrubs = new Map<string, { count: number; retryAt: number }>();

  const wakeNamingClaims = (volumeName: string): void =>
    claims.by(claimsByVolume, volumeName).forEach((claim) => claimLoop.add(keyOf(claim)));
  /** The UID of the claim that was bound to a volume of this name and still names it. */
  function owedTo(volumeName: string): string | undefined {
    const owed = claims.by(claimsByVolume, volumeName).filter(({ annotations }) => BIND_COMPLETED in annotations);
    return (owed.find(({ phase }) => phase === 'Bound') ?? owed[0])?.uid;
  }
  const isOwed = (volumeName: string): boolean => owedTo(volumeName) !== undefined;
  const ledger = new Ledger(volumes, { isOwed, wakeClaim: (key) => claimLoop.add(key), wakeNamingClaims });
  const view: BinderView = {
    volumes,
    claims,
    classes,
    pods,
    dynamicProvisioning,
    freeMatch: (claim) => ledger.match(claim),
    promisedTo: (volume) => ledger.promisedTo(volume) ?? owedTo(volume.name),
    recycleRetryAt: (volume) => failedScrubs.get(volume.name)?.retryAt,
  };
  const tools: BinderTools = {
    volumes,
    claims,
    pods,
    ledger,
    recyclers,
    record,
    metrics: new BinderMetrics(context, volumes, claims),
  };

  const claimLoop = context.loop<ClaimAction>({
    name: 'claims',
    decide(key) {
      const decision = decideClaim(view, key);
      ledger.claimDecided(
        key,
        decision.wantsFreeVolume ? claims.get(key) : undefined,
        decision.action?.kind === 'reserve-volume',
      );
      return decision;
    },
    apply: (action, decideAgain) => applyToClaim(tools, action, decideAgain),
  });
  const volumeLoop = context.loop<VolumeAction>({
    name: 'volumes',
    workers: 32,
    decide: (name, now) => decideVolume(view, name, now),
    apply: (action, decideAgain) => applyToVolume(tools, action, decideAgain),
  });

  volumes.onChange(({ name }, before, after) => {
    ledger.volumeChanged(name, before, after);
    if (!after?.claimRef?.uid) failedScrubs.delete(name);
    volumeLoop.add(name);
    wakeNamingClaims(name);
    for (const claimRef of [before?.claimRef, after?.claimRef]) if (claimRef) claimLoop.add(keyOf(claimRef));
  });
  claims.onChange((claim, before, after) => {
    const key = keyOf(claim);
    claimLoop.add(key);
    const named = volumes.get(claim.volumeName);
    if (named && !named.claimRef) {
      wakeNamingClaims(named.name);
      if (!after) ledger.offer(named.name);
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
    const name = pod.name.slice(RECYCLER_PREFIX.length);
    if (!after && before?.phase === 'Failed' && volumes.get(name)) {
      const count = (failedScrubs.get(name)?.count ?? 0) + 1;
      failedScrubs.set(name, { count, retryAt: clock.now() + backoffDelay(RECYCLE_BACKOFF, count, clock.random()) });
    }
    volumeLoop.add(name);
  });

  // A claim that names its volume goes first, so that a claim which would take any volume does not take that one.
  const unnamed = [...claims.values()].filter((claim) => !claim.volumeName).sort((a, b) => a.createdAt - b.createdAt);
  for (const claim of claims.values()) if (claim.volumeName) claimLoop.add(keyOf(claim), 'backlog');
  claimLoop.addBacklog(unnamed.map(keyOf));
  volumeLoop.addBacklog(volumes.keys());
  for (const pod of pods.values()) if (pod.recycler) volumeLoop.add(pod.name.slice(RECYCLER_PREFIX.length), 'backlog');
}

export function pvBinder(settings: BinderSettings = {}): Controller {
  return {
    name: 'pv-binder',
    leaseName: ownLease('pv-binder'),
    eventSource: 'persistentvolume-controller',
    watches: [Volumes, Claims, StorageClasses, Pods],
    start: (context) => start(context, settings),
  };
}
