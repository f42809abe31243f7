import { CLUSTER, type Finding } from '../findings/finding.ts';
import { ADMIN } from '../findings/remedies.ts';
import { keepingOthers, upstreamFlag } from './controllers-flag.ts';
import type { Exclusive } from './names.ts';
import { verdictOn, type Evidence, type Verdict } from './verdict.ts';

function inPlaceOf(names: readonly Exclusive[], weLead: readonly Exclusive[]): string {
  const unled = names.filter((name) => !weLead.includes(name));
  return unled.length
    ? `no leader of volume-controllers is seen for ${unled.join(', ')}`
    : 'volume-controllers is in charge';
}

/** Whether kube-controller-manager's volume controllers are active. That is a fault only beside ours. */
export function upstreamFindings(
  evidence: Evidence,
  controllers: readonly Exclusive[],
  weLead: readonly Exclusive[],
  now: number,
): Finding[] {
  const groupOf = (name: Exclusive, { state }: Verdict) => {
    if (state === 'on' && weLead.includes(name)) return 'TwoWriters';
    if (state === 'off') return 'BuiltInControllersOff';
    return state === 'unknown' ? 'BuiltInControllersUnknown' : 'BuiltInControllersActive';
  };
  const verdicts = controllers.map((name) => {
    const verdict = verdictOn(name, evidence, now);
    return { name, why: verdict.why, reason: groupOf(name, verdict) } as const;
  });
  const alreadyOff = verdicts.filter(({ reason }) => reason === 'BuiltInControllersOff').map(({ name }) => name);
  return [...new Set(verdicts.map(({ reason }) => reason))].map((reason) => {
    const group = verdicts.filter((each) => each.reason === reason);
    const names = group.map(({ name }) => name);
    const subject = `kube-controller-manager's ${names.join(', ')}`;
    const [are, them] = names.length > 1 ? ['are', 'them'] : ['is', 'it'];
    const items = evidence.instances[0]?.items;
    // People paste this over their present flag, so it must keep off what is off, and switch off nothing that we do not run.
    const flag = upstreamFlag(reason === 'TwoWriters' ? weLead : [...weLead, ...alreadyOff, ...names], items);
    const everywhere = `on every kube-controller-manager${keepingOthers(items)}`;
    const [message, advice] = {
      TwoWriters: [
        `${subject} ${are} active while volume-controllers runs ${them} too`,
        `Stop volume-controllers, or set ${flag} ${everywhere}`,
      ],
      BuiltInControllersActive: [
        `${subject} ${are} still active`,
        `Only if volume-controllers is to run ${them}, first set ${flag} ${everywhere}; or install it with takeover.enabled=true`,
      ],
      BuiltInControllersOff: [
        `${subject} ${are} off, and ${inPlaceOf(names, weLead)}`,
        `Keep volume-controllers running in place of ${them}`,
      ],
      BuiltInControllersUnknown: [
        `cannot tell whether ${subject} ${are} active`,
        `Look at the flags of kube-controller-manager: ${flag} switches ${them} off`,
      ],
    }[reason] as [string, string];
    return {
      reason,
      object: CLUSTER,
      message: `${message}: ${[...new Set(group.map(({ why }) => why))].join('; ')}`,
      actor: ADMIN,
      advice,
      remedy: ['get', 'pods,leases', '-n', 'kube-system'],
    };
  });
}
