import { ApiError } from '../../pkg/kube/errors.ts';
import { printable } from '../../pkg/model/error-text.ts';
import { PRODUCT } from '../../pkg/model/names.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { inspect } from '../explain/inspection.ts';
import { readFlags, type Arguments } from '../flags.ts';
import { stopSignal } from '../signals.ts';
import { PREFLIGHT_FLAGS } from './command.ts';
import { readEvidence, unlessForbidden, Writes } from './evidence.ts';
import { probeBinder } from './probe.ts';
import { isExclusive, upstreamFlag, type Exclusive } from './upstream-flag.ts';
import { verdictOn, type Verdict } from './verdict.ts';

const say = (line: string): void => void process.stdout.write(`${printable(line)}\n`);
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

export function checkBeforeInstall(args: Arguments): Promise<number> {
  const flags = readFlags(PREFLIGHT_FLAGS, args);
  const names = flags.controllers.filter(isExclusive);
  return inspect(args, async ({ client }) => {
    const writes = new Writes();
    await Promise.all(
      Writes.resources.map((resource) =>
        client.each(resource, {}, (wire) => writes.see(resource, wire)).catch(unlessForbidden),
      ),
    );
    const evidence = await readEvidence(client, writes, clock.now());
    let verdicts = names.map((name) => ({ name, verdict: verdictOn(name, evidence, clock.now()) }));

    const namespace = flags['probe-namespace'];
    const states = verdicts.map(({ verdict }) => verdict.state);
    if (namespace && !states.includes('on') && states.some((state) => state !== 'off')) {
      const signal = stopSignal();
      try {
        const answeredBy = await probeBinder(client, { namespace, timeoutMs: flags['probe-timeout'], clock, signal });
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
      return 0;
    }
    const items = evidence.instances[0]?.items;
    const keeping = items ? '' : ', keeping any other items that the flag has';
    say(`Two writers would fight over your volumes. On every kube-controller-manager${keeping}, first set:`);
    say(upstreamFlag(names, items));
    return 1;
  });
}
