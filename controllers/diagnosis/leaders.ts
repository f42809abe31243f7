import { formatAge } from '../../pkg/model/duration.ts';
import { CLUSTER, withBlame, type Finding } from '../../pkg/findings/finding.ts';
import { resumeCommand, type LeaderLease, type LeaderSettings, type StandDown } from '../../pkg/model/leader-lease.ts';
import type { OurState } from '../../pkg/kcm/takeover-findings.ts';
import { isLive } from '../../pkg/model/lease.ts';
import { keyOf, timeOf } from '../../pkg/model/meta.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { ADMIN, controllerActor, fence } from '../../pkg/findings/remedies.ts';
import { ownLease } from '../../pkg/runtime/controller.ts';
import { API_ROWS } from '../registry.ts';
import type { Snapshot } from './snapshot.ts';

const CONTROLLERS = API_ROWS.map(({ name }) => name);
/** Allows for a clock that differs from the leader's, and for a standby to take over. */
const GRACE_MS = 5000;
/** A new leader of a large cluster may take this long to catch up. */
const SLOW_START_MS = 60_000;

const leasesByName: Index<LeaderLease> = ({ name }) => name;

/** A blocked replica does not renew its Lease, but keeps its report fresh. */
const lastSignOf = ({ renewedAt, report }: LeaderLease): number => Math.max(renewedAt, report?.at ?? 0);

/** The latest written first. */
const leasesOf = (view: Snapshot, controller: string): LeaderLease[] =>
  view.leases.by(leasesByName, ownLease(controller)).toSorted((a, b) => lastSignOf(b) - lastSignOf(a));

const liveLeases = (view: Snapshot, controller: string): LeaderLease[] =>
  leasesOf(view, controller).filter((lease) => isLive(lease, view.now, GRACE_MS));

/** Reads our controllers' Leases, in whichever namespace, and takes on the settings that their leaders publish. */
export async function readLeaders(view: Snapshot): Promise<void> {
  await Promise.all(
    CONTROLLERS.map((name) => view.leases.list({ cached: true, fieldSelector: `metadata.name=${ownLease(name)}` })),
  );
  for (const { name, publishes = [] } of API_ROWS)
    for (const key of publishes) view.published = { ...view.published, [key]: settingsOf(view, name)[key] };
}

/** Anyone with a namespace can make a Lease of this name. Where two are live, neither is believed. */
function settingsOf(view: Snapshot, controller: string): LeaderSettings {
  const [only, second] = liveLeases(view, controller);
  return only && !second ? only.settings : {};
}

function stoodDown(controller: string, lease: LeaderLease, standDown: StandDown): Finding {
  return {
    reason: 'TwoWriters',
    object: CLUSTER,
    message: `volume-controllers' ${controller} has stood down, and writes nothing: ${standDown.why}`,
    since: timeOf(standDown.since),
    actor: ADMIN,
    advice: "Switch the built-in controller off, or add its user to the chart's interlock.extraUsers. Then resume ours",
    remedy: resumeCommand(lease, standDown),
  };
}

/** What the controller's supervisor says of itself, if that is why it writes nothing. */
function reportedIdle(lease: LeaderLease, now: number): { how: string; since: number } | undefined {
  if (!lease.report || now > lease.report.staleAt) return undefined;
  const { state, why, since } = lease.report;
  const isIdle = isLive(lease, now, GRACE_MS)
    ? !['writing', 'blocked'].includes(state) && now - since > SLOW_START_MS
    : state === 'blocked';
  return isIdle ? { how: `is ${state}, and writes nothing${why ? `: ${why}` : ''}`, since } : undefined;
}

function notRunning(lease: LeaderLease, now: number): ReturnType<typeof reportedIdle> {
  const { namespace, name, holder, renewedAt } = lease;
  // A Lease that was never held was made only to store a report.
  if (isLive(lease, now, GRACE_MS) || renewedAt === 0) return undefined;
  const last = `${holder ? `last renewed by ${holder}` : 'released'} ${formatAge(now - renewedAt)} ago`;
  return { how: `is not running: Lease ${namespace}/${name} was ${last}`, since: renewedAt };
}

export function ourState(view: Snapshot, controller: string): OurState {
  const [live] = liveLeases(view, controller);
  const lease = live ?? leasesOf(view, controller)[0];
  const idle = lease?.standDown ? 'has stood down' : lease && reportedIdle(lease, view.now)?.how;
  const awaitsClaim = idle !== undefined && lease?.report?.reason === 'InterlockNotInForce';
  return { leads: live !== undefined, idle, awaitsClaim, namespace: lease?.namespace };
}

function controllerDown(view: Snapshot, controller: string): Finding | undefined {
  // Where two are live, neither is believed, and `secondInstallations` reports them.
  const [lease = leasesOf(view, controller)[0], second] = liveLeases(view, controller);
  if (!lease || second) return undefined;
  if (lease.standDown) return stoodDown(controller, lease, lease.standDown);
  const down = reportedIdle(lease, view.now) ?? notRunning(lease, view.now);
  if (!down) return undefined;
  return {
    reason: 'ControllerDown',
    object: CLUSTER,
    message: `volume-controllers' ${controller} ${down.how}`,
    since: down.since,
    actor: ADMIN,
    advice:
      'See why no replica leads. If volume-controllers was removed, check that kube-controller-manager runs this controller again',
    remedy: ['get', 'pods,leases', '-n', lease.namespace],
  };
}

/** kube-controller-manager does not finish a failover, so after a hand-back the deleted pod would stay for ever. */
function abandonedFailover(view: Snapshot, finding: Finding): Finding | undefined {
  const isOfFailover = finding.reason === 'FailoverDetaching' || finding.actor === controllerActor('failover');
  const pod = isOfFailover ? view.pods.get(keyOf(finding.object)) : undefined;
  if (pod?.failoverMark === undefined || pod.deletedAt === undefined) return undefined;
  const detail = 'Failover has deleted the pod, and no longer runs to remove it';
  return withBlame(finding, { detail, ...fence(pod.nodeName) });
}

/** A Lease outlives an uninstall, so a stale one is blamed only for work that its controller has left undone. */
export function blameStoppedControllers(view: Snapshot, findings: readonly Finding[]): Finding[] {
  const stopped = new Map(CONTROLLERS.map((name) => [controllerActor(name), controllerDown(view, name)]));
  return findings.flatMap((finding) => {
    const abandoned = stopped.get(controllerActor('failover')) && abandonedFailover(view, finding);
    if (abandoned) return abandoned;
    const down = stopped.get(finding.actor);
    if (!down) return finding;
    const { actor, advice, remedy } = down;
    const detail = down.reason === 'TwoWriters' ? 'It has stood down' : 'Its Lease has no live holder';
    return [down, withBlame(finding, { detail, cause: CLUSTER, actor, advice, remedy })];
  });
}

/** Controllers that write nothing and have no work waiting yet. One that released its Lease may just be uninstalled. */
export function lapsedLeaders(view: Snapshot, findings: readonly Finding[]): Finding[] {
  const isAmiss = (lease: LeaderLease | undefined) =>
    lease && (lease.holder || lease.standDown || reportedIdle(lease, view.now));
  return CONTROLLERS.filter((name) => isAmiss(leasesOf(view, name)[0]))
    .filter((name) => !findings.some(({ actor }) => actor === controllerActor(name)))
    .flatMap((name) => controllerDown(view, name) ?? [])
    .map((finding) => (finding.reason === 'ControllerDown' ? { ...finding, severity: 'warning' } : finding));
}

export function secondInstallations(view: Snapshot): Finding[] {
  const doubled = CONTROLLERS.filter((name) => liveLeases(view, name).length > 1);
  if (doubled.length === 0) return [];
  const namespaces = new Set(doubled.flatMap((name) => liveLeases(view, name).map(({ namespace }) => namespace)));
  return [
    {
      reason: 'SecondInstallation',
      object: CLUSTER,
      message: `more than one installation runs ${doubled.join(', ')}: each holds a Lease of its own, in namespaces ${[...namespaces].sort().join(' and ')}`,
      actor: ADMIN,
      advice:
        'Uninstall all but one, or give them the same --leader-elect-resource-namespace. Two leaders can attach one volume to two nodes',
      remedy: ['get', 'leases', '-A', `--field-selector=metadata.name=${ownLease(doubled[0] ?? '')}`],
    },
  ];
}
