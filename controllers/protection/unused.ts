import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import { decideUnused, type UnusedAction } from './decide-unused.ts';

/** kube-controller-manager adds the condition from this release on. No API shows that, so the version has to. */
const DEFAULT_FROM_MINOR = 37;
const RECHECK_VERSION_MS = 300_000;
const RETRY_VERSION_MS = 10_000;

interface Sources {
  readonly claims: CachedClient<Claim>;
  readonly pods: CachedClient<Pod>;
  readonly refreshPods: (claim: Claim) => Promise<unknown>;
}

/** Resolves when the server is that new, which it may become by an upgrade, or when the term ends. */
async function serverReaches(minor: number, { client, clock, log, signal }: Context): Promise<void> {
  const warn = (error: unknown): void => {
    if (!signal.aborted) log.warn("cannot read the server's version", { error: messageOf(error) });
  };
  while (!signal.aborted) {
    try {
      if ((await client.serverMinor()) >= minor) return;
      await sleep(clock, RECHECK_VERSION_MS, signal);
    } catch (error) {
      warn(error);
      await sleep(clock, RETRY_VERSION_MS, signal);
    }
  }
}

/** The loop for claims' `Unused` condition. `gate` is its feature gate, if the command line sets that. */
export function trackUnused(context: Context, { claims, pods, refreshPods }: Sources, gate: boolean | undefined): void {
  const view = { claims, pods, addsCondition: gate ?? false };
  const loop = context.loop<UnusedAction>({
    name: 'pvcprotection-unused',
    // Claims of one namespace that are decided together share one list of its pods.
    workers: 64,
    decide: (key, now) => decideUnused(view, key, now),
    async apply({ kind, claim }, decideAgain) {
      if (kind === 'mark-unused') await refreshPods(claim);
      const action = decideAgain();
      if (action?.kind === kind)
        await claims.patch(action.claim, { status: { conditions: action.conditions } }, 'status');
    },
  });
  claims.onChange((claim) => loop.add(keyOf(claim)));
  pods.onChange((pod) => {
    for (const key of pod.claims) loop.add(key);
  });
  loop.addBacklog(claims.keys());
  if (gate !== undefined) return;
  void serverReaches(DEFAULT_FROM_MINOR, context).then(() => {
    if (context.signal.aborted) return;
    view.addsCondition = true;
    loop.addBacklog(claims.keys());
  });
}
