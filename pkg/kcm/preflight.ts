import type { Client } from '../kube/client.ts';
import { ApiError } from '../kube/errors.ts';
import { PRODUCT } from '../model/names.ts';
import type { WireLease } from '../model/wire.ts';
import { ownLease } from '../runtime/controller.ts';
import { systemClock as clock } from '../time/clock.ts';
import { sleep } from '../time/waiting.ts';
import { keepingOthers, upstreamFlag } from './controllers-flag.ts';
import { readInstances, readOwnState, unlessForbidden, Writes } from './evidence.ts';
import { needsRestart, shutsOut } from './lease.ts';
import { hasUpstream, isExclusive, type Exclusive } from './names.ts';
import { OtherInstallation } from './other-installation.ts';
import { probeBinder } from './probe.ts';
import { prepareTakeover } from './takeover-preflight.ts';
import { verdictOn, type Verdict } from './verdict.ts';

export interface PreflightOptions {
  /** Every controller that is about to run. */
  readonly names: readonly string[];
  readonly takeover?: boolean;
  /** Where their Leases will be. Without it, no other installation is looked for. */
  readonly leaseNamespace?: string;
  /** Without it, nothing is written. */
  readonly probeNamespace: string | undefined;
  readonly probeTimeoutMs: number;
  /** Called only before a probe, so that an interruption still removes the probe's claim. */
  readonly stopSignal: () => AbortSignal;
  readonly say: (line: string) => void;
}

/** An installation that has just been removed leaves its Leases to expire, which takes 15 s by default. */
const LEASE_EXPIRY_MS = 17_000;
const LEASE_POLL_MS = 1000;

const isOn = ({ state }: Verdict): boolean => state === 'on' || state === 'likely';
const WORDS = { on: 'still on', likely: 'still on', off: 'off', unknown: 'cannot tell' };

function afterProbe(name: Exclusive, verdict: Verdict, answeredBy: string | undefined): Verdict {
  const isForeign = answeredBy !== undefined && answeredBy !== PRODUCT;
  if (name === 'pv-binder' && isForeign) return { state: 'on', why: `${answeredBy} answered a probe claim` };
  if (name === 'pv-binder' && answeredBy === undefined && verdict.state !== 'on')
    return { state: 'off', why: 'no binder answered a probe claim' };
  // With its binder silent, the process that made the recent writes has most likely been stopped.
  return verdict.state === 'likely' && !isForeign
    ? { state: 'unknown', why: `${verdict.why}, but did not answer a probe claim` }
    : verdict;
}

/** An upgrade that forgets takeover.enabled would keep it shut out with no claim, and the next uninstall would let it in stale. */
function duringTakeover(name: Exclusive, verdict: Verdict, lease: WireLease | undefined): Verdict {
  if (verdict.state !== 'unknown' || !needsRestart(name) || !lease || !shutsOut(name, lease)) return verdict;
  return { state: 'likely', why: 'a takeover shuts it out, so only the end of that can show it to be off' };
}

function sayFlag({ names, say }: PreflightOptions, items: readonly string[] | undefined): void {
  say(`On every kube-controller-manager${keepingOthers(items)}, first set:`);
  say(upstreamFlag(names, items));
}

/** Says what it finds of each built-in controller. False if one of them is seen to be on. */
async function builtInAreOff(client: Client, options: PreflightOptions): Promise<boolean> {
  const { names, probeNamespace: namespace, probeTimeoutMs: timeoutMs, stopSignal, say } = options;
  const writes = new Writes();
  await Promise.all(
    Writes.resources.map((resource) =>
      client.each(resource, {}, (wire) => writes.see(resource, wire)).catch(unlessForbidden),
    ),
  );
  const evidence = await readOwnState(client, writes, clock.now());
  let verdicts = names.filter(isExclusive).map((name) => ({ name, verdict: verdictOn(name, evidence, clock.now()) }));

  const states = verdicts.map(({ verdict }) => verdict.state);
  if (namespace && !states.includes('on') && states.some((state) => state !== 'off')) {
    const signal = stopSignal();
    try {
      const answeredBy = await probeBinder(client, { namespace, timeoutMs, clock, signal });
      verdicts = verdicts.map(({ name, verdict }) => ({ name, verdict: afterProbe(name, verdict, answeredBy) }));
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 0) throw error;
      say(`The probe claim failed: ${error.message}`);
    }
    if (signal.aborted) throw new Error('interrupted');
  }

  verdicts = verdicts.map(({ name, verdict }) => ({ name, verdict: duringTakeover(name, verdict, evidence.lease) }));
  for (const { name, verdict } of verdicts) say(`Built-in ${name}: ${WORDS[verdict.state]} (${verdict.why})`);
  if (!verdicts.some(({ verdict }) => isOn(verdict))) {
    say('No built-in volume controller was seen to be on.');
    return true;
  }
  say('Two writers would fight over your volumes. Install with takeover.enabled=true, or switch them off.');
  sayFlag(options, evidence.instances[0]?.items);
  return false;
}

async function findOtherInstallation(client: Client, name: string, options: PreflightOptions) {
  const { leaseNamespace: namespace, probeNamespace } = options;
  if (namespace === undefined) return undefined;
  const other = new OtherInstallation(ownLease(name), namespace, { mayWrite: probeNamespace !== undefined });
  for (const end = clock.monotonic() + LEASE_EXPIRY_MS; ; await sleep(clock, LEASE_POLL_MS)) {
    const obstacle = await other.check({ client, clock });
    if (!obstacle || clock.monotonic() > end) return obstacle?.why;
  }
}

async function canTakeOver(client: Client, options: PreflightOptions): Promise<boolean> {
  const { names, probeNamespace, say } = options;
  const outcome = await prepareTakeover({ client, clock }, names.filter(hasUpstream), probeNamespace);
  if ('notes' in outcome) {
    for (const line of [...outcome.notes, 'Nothing was seen to stand in the way of a takeover.']) say(line);
    return true;
  }
  say(`Cannot take over: ${outcome.refusal}.`);
  say('Switch the built-in controllers off instead, and install with takeover.enabled=false.');
  sayFlag(options, (await readInstances(client))[0]?.items);
  return false;
}

/** Says what it finds. False if the controllers would meet another writer, or a takeover would be unsafe. */
export async function isSafeToInstall(client: Client, options: PreflightOptions): Promise<boolean> {
  const { names, takeover, say } = options;
  const others = await Promise.all(
    names.filter(hasUpstream).map((name) => findOtherInstallation(client, name, options)),
  );
  const refusals = others.filter((why) => why !== undefined);
  for (const why of refusals) say(`Cannot install: ${why}.`);
  if (refusals.length) return false;
  return takeover ? canTakeOver(client, options) : builtInAreOff(client, options);
}
