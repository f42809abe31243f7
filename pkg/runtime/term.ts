import { CachedClient } from '../cache/cached-client.ts';
import type { History } from '../cache/history.ts';
import type { InformerServices } from '../cache/informer.ts';
import { normal, type Recorder } from '../model/decision.ts';
import { LEASES } from '../model/resources.ts';
import type { BackoffPolicy } from '../time/backoff.ts';
import { aborted, childController, finishesWithin, onAbort, sleep } from '../time/waiting.ts';
import type { Caches } from './caches.ts';
import type { Context, Controller } from './controller.ts';
import { EventRecorder } from './event-recorder.ts';
import { catchUp, versionsSeen } from './handover.ts';
import type { ElectionSettings, Term } from './leader-election.ts';
import { Loop } from './loop.ts';
import type { WriteCheck } from './write-check.ts';

/** A controller at work. */
export interface Writing {
  /** Aborted when it winds down. */
  readonly signal: AbortSignal;
  readonly assertLeading: () => void;
}

export interface TermServices extends InformerServices, Pick<Context, 'installed' | 'standDown'> {
  readonly caches: Caches;
  readonly writeCheck: WriteCheck;
  readonly history: History;
  readonly backoff: BackoffPolicy;
  readonly election: ElectionSettings;
  readonly dryRunGraceMs?: number;
  readonly quickToList?: number;
  /** The term of the controller that this one `dependsOn`. */
  readonly dependency?: Writing;
  readonly onStarted: (writing: Writing) => void;
}

const DRAIN_LIMIT_MS = 10_000;
/** Events are not worth delaying a successor for. */
const FLUSH_LIMIT_MS = 300;
const STALL_CHECK_MS = 2000;
const CACHE_FAILURE_LIMIT_MS = 30_000;
const RECHECK_UNCERTAIN_MS = 250;

/** Ends the term if nothing can be done in it, so that a replica with a working connection takes over. */
async function resignWhenStalled(controller: Controller, services: TermServices, term: AbortController): Promise<void> {
  const { caches, writeCheck, clock, log } = services;
  const informers = controller.watches.map((kind) => caches.of(kind));
  for (; !term.signal.aborted; await sleep(clock, STALL_CHECK_MS, term.signal)) {
    const failing = informers.find(({ failingForMs = 0 }) => failingForMs > CACHE_FAILURE_LIMIT_MS);
    const why = writeCheck.problem ?? failing?.problem;
    if (why === undefined) continue;
    log.error('giving up the Lease, since no work can be done under it', { why });
    term.abort();
  }
}

/** What the runtime needs to know of a running controller in order to stop it. */
interface Running {
  readonly loops: Pick<Loop<never>, 'drained'>[];
  readonly uncertainWrites: (() => boolean)[];
  readonly events: EventRecorder;
}

function start(controller: Controller, term: Term, services: TermServices, signal: AbortSignal): Running {
  const { caches, clock, log, metrics, dryRunGraceMs, history } = services;
  const informers = controller.watches.map((kind) => caches.of(kind));
  const dryRun = dryRunGraceMs !== undefined;
  const assertLeading = (): void => {
    history.assertIntact();
    term.assertHeld();
    services.dependency?.assertLeading();
  };
  const interruptedCache = () => informers.find(({ interrupted }) => interrupted);
  const client = services.client.with({ signal: term.signal, guard: assertLeading });
  const events = new EventRecorder(controller.eventSource, { client, clock, log, metrics, signal: term.signal });
  const recorder: Recorder = { event: (event) => (dryRun ? undefined : events.event(event)) };
  const running: Running = { loops: [], uncertainWrites: [], events };
  const context: Context = {
    clock,
    log,
    metrics,
    signal,
    client,
    dryRun,
    recorder,
    assertLeading,
    installed: services.installed,
    standDown: controller.standsDown ? services.standDown : undefined,
    cachedClient: (kind) => new CachedClient(caches.of(kind), client, signal),
    withLeaseDeadline(kind, check) {
      const { timeoutMs, assertFits } = term.withLeaseDeadline?.() ?? {};
      const guard = (): void => {
        assertLeading();
        assertFits?.();
        if (interruptedCache()) throw new Error('a watch has broken since this step was decided');
        check();
      };
      return new CachedClient(caches.of(kind), client.with({ timeoutMs, guard }), signal);
    },
    keepLeaseWhile: (hasUncertainWrites) => void running.uncertainWrites.push(hasUncertainWrites),
    loop(spec) {
      const loop = new Loop(spec, {
        ...services,
        controller: controller.name,
        signal,
        recorder,
        dryRunGraceMs,
        congested: () => client.congested,
        cachesVerified: () => (history.isInDoubt ? history.outOfDoubt(signal) : interruptedCache()?.verified(signal)),
        actionFailed: (error) => services.writeCheck.actionFailed(error),
      });
      running.loops.push(loop);
      return loop;
    },
  };
  if (term.lease)
    recorder.event(normal(LEASES, term.lease, 'LeaderElection', `${services.election.identity} became leader`));
  controller.start(context);
  log.info('started', { dryRun: dryRun || undefined });
  services.onStarted({ signal, assertLeading });
  return running;
}

/** Runs a controller for one term as leader. Resolves with whether its Lease may be released. */
export async function runTerm(
  controller: Controller,
  term: Term,
  shared: TermServices,
  stopping: AbortSignal,
): Promise<boolean> {
  const services = { ...shared, log: shared.log.child({ controller: controller.name }) };
  const { caches, clock, log, history } = services;
  const mayBeRestored = (): boolean => history.ended.aborted || history.isInDoubt;
  const windDown = childController(term.signal);
  const { signal } = windDown;
  const unlink = onAbort(stopping, () => windDown.abort());
  onAbort(signal, unlink);
  if (term.lease) void resignWhenStalled(controller, services, windDown);
  const informers = controller.watches.map((kind) => caches.of(kind));
  if (term.lease ?? controller.standsDown)
    await Promise.all(informers.map((informer) => catchUp(informer, term.vacancy, signal, services.quickToList)));
  if (signal.aborted) return !mayBeRestored();

  const { loops, uncertainWrites, events } = start(controller, term, services, signal);
  await aborted(signal);
  const drained = await finishesWithin(clock, DRAIN_LIMIT_MS, Promise.all(loops.map((loop) => loop.drained())));
  const hasUncertainWrites = (): boolean => uncertainWrites.some((isUncertain) => isUncertain());
  // The next term starts with no memory of this one, and must not be surprised by a write that lands late.
  while (history.ended.aborted && hasUncertainWrites()) await sleep(clock, RECHECK_UNCERTAIN_MS);
  const finished = drained && !hasUncertainWrites();
  term.handOver?.(versionsSeen(informers));
  await finishesWithin(clock, FLUSH_LIMIT_MS, events.flushed());
  log.info('stopped', { unfinishedWork: !finished || undefined });
  // The copy of the Lease that a release would write back is from the old history.
  return finished && !mayBeRestored();
}
