import type { Client } from '../kube/client.ts';
import { ApiError } from '../kube/errors.ts';
import { PRODUCT } from '../model/names.ts';
import { systemClock as clock } from '../time/clock.ts';
import { upstreamFlag } from './controllers-flag.ts';
import { readEvidence, unlessForbidden, Writes } from './evidence.ts';
import type { Exclusive } from './names.ts';
import { probeBinder } from './probe.ts';
import { verdictOn, type Verdict } from './verdict.ts';

export interface PreflightOptions {
  readonly names: readonly Exclusive[];
  /** Without it, nothing is written. */
  readonly probeNamespace: string | undefined;
  readonly probeTimeoutMs: number;
  /** Called only before a probe, so that an interruption still removes the probe's claim. */
  readonly stopSignal: () => AbortSignal;
  readonly say: (line: string) => void;
}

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

/** Says what it finds of each built-in controller. False if one of them is seen to be on. */
export async function isSafeToInstall(client: Client, options: PreflightOptions): Promise<boolean> {
  const { names, probeNamespace: namespace, probeTimeoutMs: timeoutMs, stopSignal, say } = options;
  const writes = new Writes();
  await Promise.all(
    Writes.resources.map((resource) =>
      client.each(resource, {}, (wire) => writes.see(resource, wire)).catch(unlessForbidden),
    ),
  );
  const evidence = await readEvidence(client, writes, clock.now());
  let verdicts = names.map((name) => ({ name, verdict: verdictOn(name, evidence, clock.now()) }));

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

  for (const { name, verdict } of verdicts) say(`Built-in ${name}: ${WORDS[verdict.state]} (${verdict.why})`);
  if (!verdicts.some(({ verdict }) => isOn(verdict))) {
    say('No built-in volume controller was seen to be on.');
    return true;
  }
  const items = evidence.instances[0]?.items;
  const keeping = items ? '' : ', keeping any other items that the flag has';
  say(`Two writers would fight over your volumes. On every kube-controller-manager${keeping}, first set:`);
  say(upstreamFlag(names, items));
  return false;
}
