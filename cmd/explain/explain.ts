import { systemClock } from '../../pkg/time/clock.ts';
import { readFlags, type Arguments } from '../flags.ts';
import { forceDetachFrom } from '../run/built-in.ts';
import { chainOf } from './chain.ts';
import { EXPLAIN_FLAGS } from './command.ts';
import { diagnose } from './diagnose.ts';
import { worstFirst } from './finding.ts';
import { gapFindings } from './gaps.ts';
import { gather } from './gather.ts';
import { inspect } from './inspection.ts';
import { publish } from './report.ts';
import { Snapshot } from './snapshot.ts';
import { parseTarget, TARGET_KINDS } from './target.ts';

export function explainTarget(args: Arguments): Promise<number> {
  const flags = readFlags(EXPLAIN_FLAGS, args);
  const forceDetachAfterMs = forceDetachFrom(args);
  const named = parseTarget(args.kind as string | undefined, args.name as string | undefined);
  return inspect(args, async ({ client, namespace, kubectlFlags }) => {
    const target = { ...named, namespace: TARGET_KINDS[named.kind].namespaced ? (flags.namespace ?? namespace) : '' };
    const view = new Snapshot(client, forceDetachAfterMs, systemClock.now());
    await gather(client, view, target);
    const findings = worstFirst([...diagnose(view, target), ...gapFindings(view)]);
    const chain = chainOf(view, target);
    return publish({ findings, chain, now: view.now, namespace: target.namespace, kubectlFlags }, flags.output);
  });
}
