import { describe, expect, test } from '@jest/globals';
import { Claim } from '../../pkg/kcm/claim.ts';
import { claimedUntil, shutsOut } from '../../pkg/kcm/lease.ts';
import { prepareTakeover } from '../../pkg/kcm/takeover-preflight.ts';
import { ApiError } from '../../pkg/kube/errors.ts';
import { childController, every } from '../../pkg/time/waiting.ts';
import { fakeServices } from '../support/services.ts';

// A takeover's claim on a virtual clock, beside a played kube-controller-manager and the chart's policy.

const CONTROLLER = 'attach-detach';
const failure = (status) => new ApiError(`${status}`, { status, uncertain: false });

function cluster({ skewMs = 0, manager = 'kube-controller-manager', restartMs = 26_000 } = {}) {
  const { clock, signal } = fakeServices();
  const it = {
    clock,
    skewMs,
    isUp: true,
    isRenewing: true,
    frozen: undefined,
    refusesPatches: false,
    patches: 0,
    restarts: 0,
  };
  const time = () => new Date(clock.now() + it.skewMs).toISOString();
  const managedFields = [{ manager, fieldsV1: { 'f:spec': { 'f:renewTime': {} } } }];
  it.lease = {
    metadata: { name: 'kcm', uid: 'a', resourceVersion: '1', managedFields },
    spec: { leaseDurationSeconds: 15 },
  };
  const store = (spec, annotations) => {
    const { metadata } = it.lease;
    const resourceVersion = String(Number(metadata.resourceVersion) + 1);
    const merged = { ...metadata, resourceVersion, annotations: { ...metadata.annotations, ...annotations } };
    return (it.lease = { metadata: merged, spec: { ...it.lease.spec, ...spec } });
  };
  it.elect = () => store({ holderIdentity: 'kcm', acquireTime: time(), renewTime: time() });
  it.isShutOut = () => shutsOut(CONTROLLER, it.frozen ?? it.lease);
  it.elect();
  let refusedAt;
  void every(clock, 2000, signal, async () => {
    if (!it.isRenewing || !it.isUp) return;
    const isRefused = shutsOut(CONTROLLER, it.lease) && Date.parse(time()) > claimedUntil(CONTROLLER, it.lease);
    refusedAt = isRefused ? (refusedAt ?? clock.monotonic()) : undefined;
    if (!isRefused) store({ renewTime: time() });
    else if (clock.monotonic() - refusedAt >= restartMs) it.restarts += Number(Boolean(it.elect()));
  });

  const answer = async (reply) => (it.isUp ? reply() : Promise.reject(failure(0)));
  const client = {
    with: () => client,
    get: () => answer(() => it.lease),
    create: () =>
      answer(() => {
        const message = `version ${(it.frozen ?? it.lease).metadata.resourceVersion} of the Lease shuts out: ${it.isShutOut()}`;
        throw new ApiError(message, { status: 422, uncertain: false });
      }),
    patch: (_resource, _target, { metadata }) =>
      answer(() => {
        if (it.refusesPatches) throw failure(403);
        if (metadata.resourceVersion !== it.lease.metadata.resourceVersion) throw failure(409);
        it.patches++;
        return store({}, metadata.annotations);
      }),
  };

  it.preflight = () => {
    const dryRun = { ...client, with: () => ({ patch: async () => undefined }), serverVersion: async () => 'v1.34.0' };
    return prepareTakeover({ client: dryRun, clock }, [CONTROLLER], undefined);
  };

  /** A leader checks each second. A standby only keeps the claim up. */
  it.start = ({ leads = true } = {}) => {
    const stop = childController();
    const { metrics, log, lines } = fakeServices();
    const services = { client, clock, log, metrics, signal: stop.signal, couldWork: () => replica.couldWork };
    const claim = new Claim({ controller: CONTROLLER, namespace: 'ns', durationMs: 30_000 });
    const replica = { couldWork: true, checks: [], lines, stop: () => stop.abort(), writes: () => claim.holds(clock) };
    void claim.keepUp(services);
    if (leads) void every(clock, 1000, stop.signal, async () => replica.checks.push(await claim.check(services)));
    return replica;
  };

  /** Fails if a replica may write at a moment when the built-in controller may too. */
  it.pass = async (seconds, ...replicas) => {
    for (let left = seconds * 2; left > 0; left--) {
      await clock.advance(500);
      if (replicas.some((replica) => replica.writes())) expect(it.isShutOut()).toBe(true);
    }
  };
  return it;
}

describe.each([0, 3_600_000, -3_600_000])("with kube-controller-manager's clock off by %d ms", (skewMs) => {
  test('a claim begins with no obstacle reported, lasts, and ends in one restart within 60 s', async () => {
    const it = cluster({ skewMs });
    const leader = it.start();
    await it.pass(120, leader);
    expect([leader.writes(), leader.checks.filter(Boolean), it.restarts]).toEqual([true, [], 0]);
    leader.stop();
    await it.pass(62, leader);
    expect([it.isShutOut(), it.restarts]).toEqual([false, 1]);
  });

  test('one that starts after a long absence is still shut out', async () => {
    const it = cluster({ skewMs });
    const leader = it.start();
    await it.pass(15, leader);
    it.isRenewing = false;
    await it.pass(300, leader);
    it.elect();
    expect([leader.writes(), it.isShutOut()]).toEqual([true, true]);
  });
});

test('a standby keeps the claim, with no patch beside the leader, unless it could not work', async () => {
  const it = cluster();
  const [leader, standby] = [it.start(), it.start({ leads: false })];
  await it.pass(100, leader);
  expect(it.patches).toBeLessThanOrEqual(100 / 4);
  leader.stop();
  await it.pass(100);
  expect([it.isShutOut(), it.restarts]).toEqual([true, 0]);
  standby.couldWork = false;
  await it.pass(62);
  expect([it.isShutOut(), it.restarts]).toEqual([false, 1]);
});

test.each([
  [12, true],
  [25, false],
  [45, false],
])('an API outage of %d s restarts nothing (the term lasts: %s)', async (seconds, lasts) => {
  const it = cluster();
  const leader = it.start();
  await it.pass(15, leader);
  it.isUp = false;
  await it.pass(seconds, leader);
  expect(leader.writes()).toBe(lasts);
  it.isUp = true;
  await it.pass(60, leader);
  expect([leader.writes(), it.restarts, leader.checks.some(Boolean)]).toEqual([true, 0, !lasts]);
});

test('a term ends if a successor whose clock is far ahead was free for a moment, although a standby has claimed since', async () => {
  const it = cluster();
  const leader = it.start();
  await it.pass(15, leader);
  it.skewMs = 600_000;
  const { metadata, spec } = it.elect();
  const annotations = {
    'volume-controllers/attach-detach-until': new Date(Date.parse(spec.renewTime) + 30_000).toISOString(),
  };
  it.lease = { metadata: { ...metadata, annotations }, spec };
  await it.pass(1.5);
  expect([leader.writes(), leader.checks.at(-1)?.reason]).toEqual([false, 'InterlockNotInForce']);
  await it.pass(15, leader);
  expect(leader.writes()).toBe(true);
});

test("a clock that is set back, or an upgrade's long claim, does not delay the hand-back", async () => {
  const it = cluster();
  const leader = it.start();
  await it.pass(15, leader);
  it.skewMs = -600_000;
  it.elect();
  await it.pass(10, leader);
  leader.stop();
  await it.pass(62);
  expect(it.isShutOut()).toBe(false);
});

test.each([
  ['a frozen policy', {}, (it) => (it.frozen = it.lease), /Restart every API server/],
  ['a Lease that nobody renews', {}, (it) => (it.isRenewing = false), /not been seen to renew/],
  ['no right to patch', {}, (it) => (it.refusesPatches = true), /cannot claim Lease.*403/],
  ['k3s', { manager: 'k3s' }, () => undefined, /API server's process.*by flag/],
  ['MicroK8s', { manager: 'kubelite' }, () => undefined, /API server's process.*by flag/],
])('%s gets no claim', async (_, options, arrange, why) => {
  const it = cluster(options);
  arrange(it);
  await it.pass(3);
  const leader = it.start();
  await it.pass(60, leader);
  expect([it.patches, leader.writes(), leader.checks.at(-1).why]).toEqual([0, false, expect.stringMatching(why)]);
});

test('a policy that froze during a claim leaves the work to us, with an error', async () => {
  const it = cluster();
  const leader = it.start();
  await it.pass(15, leader);
  it.frozen = it.lease;
  await it.pass(120, leader);
  expect([leader.writes(), it.restarts]).toEqual([true, 0]);
  expect(leader.lines).toMatchObject([{ level: 'error', why: expect.stringContaining('Restart every API server') }]);
});

test('preflight waits out a hand-back in which the kubelet delays the restart, but not a Lease that is abandoned', async () => {
  const it = cluster({ restartMs: 40_000 });
  const leader = it.start();
  await it.pass(15, leader);
  leader.stop();
  await it.pass(31);
  const [duringHandBack] = await Promise.all([it.preflight(), it.pass(45)]);
  expect([duringHandBack, it.restarts]).toEqual([{ notes: [] }, 1]);
  it.isRenewing = false;
  const [abandoned] = await Promise.all([it.preflight(), it.pass(31)]);
  expect(abandoned.refusal).toMatch(/does not renew/);
});
