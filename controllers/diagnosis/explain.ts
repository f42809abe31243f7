import type { Client } from '../../pkg/kube/client.ts';
import { worstFirst } from '../../pkg/model/finding.ts';
import { systemClock } from '../../pkg/time/clock.ts';
import { chainOf } from './chain.ts';
import { diagnose } from './diagnose.ts';
import { gapFindings } from './gaps.ts';
import { gather } from './gather.ts';
import { Snapshot } from './snapshot.ts';
import type { Target } from './target.ts';

/** The chain through one object, and everything that holds it up. */
export async function explainTarget(client: Client, target: Target, forceDetachAfterMs: number | 'disabled') {
  const view = new Snapshot(client, forceDetachAfterMs, systemClock.now());
  await gather(client, view, target);
  const findings = worstFirst([...diagnose(view, target), ...gapFindings(view)]);
  return { findings, chain: chainOf(view, target), now: view.now, namespace: target.namespace };
}
