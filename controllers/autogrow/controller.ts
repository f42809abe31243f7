import type { Claim } from '../../pkg/model/claim.ts';
import { Claims, Pods, StorageClasses, Volumes, type Kind } from '../../pkg/model/kinds.ts';
import { keyOf, metaOf, type Meta } from '../../pkg/model/meta.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { projectVolume } from '../../pkg/model/volume.ts';
import type { WireVolume } from '../../pkg/model/wire.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import { Kubelets } from '../../pkg/usage/kubelet.ts';
import { applyGrowth } from './apply.ts';
import { policyOf } from './decide-policy.ts';
import { traitsOfDriver, type DriverTraits } from './decide-record.ts';
import { decideGrowth, type GrowthAction, type GrowthDecision } from './decide.ts';
import { Memory } from './memory.ts';
import { growthMetrics } from './metrics.ts';
import { readUsage, type UsageSettings } from './rounds.ts';
import { canFill, MEASURE_AND_GROW_MS, usersOf } from './view.ts';

/** A refusal ends with a change to a quota or a policy, which no watch of ours reports. */
const BACKOFF = { initialMs: 1000, maxMs: 20_000 };

/** Only the volumes whose driver has traits, and nothing else of them. A static volume's class may name no driver. */
const VolumesWithTraits: Kind<Meta & { readonly traits: DriverTraits }> = {
  resource: Volumes.resource,
  project(wire: WireVolume) {
    const traits = traitsOfDriver(projectVolume(wire).source.driver);
    const { name, namespace, uid, resourceVersion } = metaOf(wire);
    return traits && { name, namespace, uid, resourceVersion, traits };
  },
};

const claimsByClass: Index<Claim> = (claim) => claim.className;

function start(context: Context, settings: UsageSettings): void {
  const { intervalMs } = settings;
  const claims = context.cachedClient(Claims);
  const classes = context.cachedClient(StorageClasses);
  const volumes = context.cachedClient(VolumesWithTraits);
  const pods = context.cachedClient(Pods);
  const memory = new Memory(context.clock, intervalMs);
  const metrics = growthMetrics(context, () => memory.size);
  const classOf = (claim: Claim) => classes.get(claim.className ?? '');

  function decide(key: string, now: number): GrowthDecision {
    const claim = claims.get(key);
    if (!claim) return {};
    const storageClass = classOf(claim);
    const running = usersOf(pods, claim).filter(({ phase }) => phase === 'Running');
    const situation = {
      ...memory.observed(key, claim, () => sourceProblem(running.map(({ nodeName }) => nodeName))),
      claim,
      storageClass,
      driver: volumes.get(claim.volumeName)?.traits ?? traitsOfDriver(storageClass?.provisioner) ?? {},
      isMounted: running.length > 0,
      leadMs: MEASURE_AND_GROW_MS + intervalMs,
    };
    return decideGrowth(situation, now);
  }
  const loop = context.loop<GrowthAction, GrowthDecision>({
    name: 'autogrow',
    backoff: BACKOFF,
    decide,
    decided(key, decision) {
      metrics.decided(key, decision);
      if (decision.action?.kind !== 'grow') memory.refused(key, undefined);
    },
    apply: (action) => applyGrowth({ context, claims, memory, metrics }, action),
  });

  /** Returns whether there may be something to decide. */
  function follow(claim: Claim, before?: Claim): boolean {
    const wasFollowed = memory.has(keyOf(claim));
    const hasOptedIn = canFill(claim) && policyOf(claim, classOf(claim)) !== undefined;
    if (hasOptedIn) memory.follow(claim, before);
    else memory.forget(keyOf(claim));
    return hasOptedIn || wasFollowed || claim.ownsRequest;
  }
  const followAll = (all: Iterable<Claim>): void =>
    loop.addBacklog([...all].filter((claim) => follow(claim)).map(keyOf));

  claims.onChange((claim, before, after) => {
    if (!after) memory.forget(keyOf(claim));
    if (!after || follow(after, before)) loop.add(keyOf(claim));
  });
  classes.onChange(({ name }) => followAll(claims.by(claimsByClass, name)));
  pods.onChange((pod, before, after) => {
    if ((before?.phase === 'Running') !== (after?.phase === 'Running'))
      for (const key of pod.claims) memory.expectFigures(key);
  });
  followAll(claims.values());

  const sourceProblem = readUsage(context, settings, {
    // The node of a pod that has ended no longer speaks for its claims.
    pods: { get: (key) => (pods.get(key)?.terminated ? undefined : pods.get(key)) },
    claimKeys: () => memory.keys(),
    nodesOf(key) {
      const claim = memory.has(key) ? claims.get(key) : undefined;
      return claim && claim.volumeMode !== 'Block' ? usersOf(pods, claim).map(({ nodeName }) => nodeName) : [];
    },
    measured(key, source, reading) {
      const claim = claims.get(key);
      if (!claim) return;
      // Prometheus knows claims by name, and keeps the figures of a deleted one for a while.
      if (reading.isScraped && (reading.usage.measuredAt ?? 0) < claim.createdAt) return;
      if (memory.measured(key, source, reading)) loop.add(key);
    },
  });
  context.every(intervalMs, 'look at the claims that have no figures', () =>
    Promise.resolve(loop.addBacklog([...memory.keys()].filter((key) => !memory.wasJustRead(key)))),
  );
}

/** Raises the request of a claim that has opted in, before its volume is full. */
export function autogrow(settings: UsageSettings): Controller {
  return {
    name: 'autogrow',
    leaseName: ownLease('autogrow'),
    eventSource: 'volume-autogrow-controller',
    watches: [Claims, StorageClasses, VolumesWithTraits, Pods, ...(settings.prometheus ? [] : [Kubelets])],
    start: (context) => start(context, settings),
  };
}
