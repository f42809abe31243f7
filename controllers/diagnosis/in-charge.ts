import type { Finding } from '../../pkg/findings/finding.ts';
import { readEvidence, type Writes } from '../../pkg/kcm/evidence.ts';
import { upstreamFindings } from '../../pkg/kcm/findings.ts';
import { EXCLUSIVE_CONTROLLERS, hasUpstream, isExclusive, UPSTREAM_NAMES, type Replaced } from '../../pkg/kcm/names.ts';
import { isShutOut, leftoverFindings, readTakeover, takeoverFindings } from '../../pkg/kcm/takeover-findings.ts';
import { verdictOn } from '../../pkg/kcm/verdict.ts';
import type { Client } from '../../pkg/kube/client.ts';
import { ourState, readLeaders } from './leaders.ts';
import { Snapshot, type GivenSettings } from './snapshot.ts';

/** Whether kube-controller-manager or volume-controllers runs each controller that both have. */
export async function whoIsInCharge(client: Client, given: GivenSettings, writes: Writes, now: number) {
  const view = new Snapshot(client, given, now);
  const [evidence, takeover] = await Promise.all([
    readEvidence(client, writes, now),
    readTakeover(client),
    readLeaders(view),
  ]);
  // A takeover's policies stay after a change to the flag, and then say nothing.
  const isTakenOver = (name: Replaced): boolean =>
    isShutOut(takeover, name) ||
    !(ourState(view, name).leads || (isExclusive(name) && verdictOn(name, evidence, now).state === 'off'));
  const replaced = Object.keys(UPSTREAM_NAMES).filter(hasUpstream);
  // A takeover whose policy or Lease is missing shows only in what its replicas report.
  const inTakeover = replaced.filter(
    (name) => ourState(view, name).awaitsClaim || (takeover.controllers.includes(name) && isTakenOver(name)),
  );
  const states = new Map(inTakeover.map((name) => [name, ourState(view, name)]));
  const others = EXCLUSIVE_CONTROLLERS.filter((name) => !states.has(name));
  const weLead = EXCLUSIVE_CONTROLLERS.filter((name) => ourState(view, name).leads);
  const isRunning = replaced.map((name) => ourState(view, name)).some(({ leads, idle }) => leads || idle);
  return [
    ...takeoverFindings(takeover, states),
    ...upstreamFindings(evidence, others, weLead, now),
    ...(isRunning ? [] : leftoverFindings(takeover)),
  ] satisfies Finding[];
}
