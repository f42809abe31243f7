import { describe, expect, test } from '@jest/globals';
import { Client } from '../../pkg/kube/client.ts';
import { Nodes } from '../../pkg/model/kinds.ts';
import { LeaderLeases } from '../../pkg/model/leader-lease.ts';
import { Manager } from '../../pkg/runtime/manager.ts';
import { MemoryApi } from '../simulation/memory-api.ts';
import { readRequest, serve, watch } from '../simulation/rest.ts';
import { fakeServices } from '../support/services.ts';

// Who may write, with controllers that do nothing else, on the in-memory API and a virtual clock.

const ELECTION = { namespace: 'ns', leaseDurationMs: 15_000, renewDeadlineMs: 10_000, retryPeriodMs: 2000 };
const LEASE = 'ns/main';

function throws(call) {
  try {
    call();
    return false;
  } catch {
    return true;
  }
}

function cluster() {
  const { clock } = fakeServices();
  const api = new MemoryApi(clock.now);
  const watches = new Set();
  const admission = { refusesAnnotations: false, forbidsNextPut: false };
  api.create('nodes', { metadata: { name: 'a' } });

  const send = (request) =>
    new Promise((resolve, reject) => {
      request.beforeSend?.();
      const call = readRequest(request);
      if (admission.refusesAnnotations && Object.keys(call.body?.metadata?.annotations ?? {}).length)
        return resolve({ status: 422, body: JSON.stringify({ message: 'unknown annotation' }) });
      if (admission.forbidsNextPut && request.method === 'PUT') {
        admission.forbidsNextPut = false;
        const message = 'leases "main" is forbidden: User "ours" cannot update resource "leases"';
        return resolve({ status: 403, body: JSON.stringify({ message }) });
      }
      if (!call.query.watch) {
        const { status, object } = serve(api, call);
        // As on a real server, a reply names its kind and the items of a list do not.
        return resolve({ status, body: JSON.stringify({ kind: 'Kind', ...object }) });
      }
      request.stream.open(api.generation);
      // What happens in one tick arrives in one chunk.
      const lines = [];
      const flush = () => watches.has(cut) && request.stream.data(Buffer.concat(lines.splice(0)));
      const unsubscribe = watch(api, call, (line) => lines.push(line) === 1 && clock.after(0, flush));
      function cut() {
        watches.delete(cut);
        unsubscribe();
        reject(new Error('connection reset'));
      }
      watches.add(cut);
      if (request.signal.aborted) cut();
      request.signal.addEventListener('abort', cut);
    });

  /** A process with the controllers `main` and `helper`, which depends on it. */
  async function start(identity, { leaderElect = true, preconditions } = {}) {
    const own = fakeServices();
    const services = { ...own, clock };
    const contexts = {};
    const controller = (name, rest) => ({
      ...{ name, leaseName: name, eventSource: name, watches: [Nodes], ...rest },
      start: (context) => (contexts[name] = context),
    });
    const manager = new Manager({
      ...services,
      client: Client.create({ ...services, transport: { send }, host: 'test', qps: 99, burst: 99 }),
      controllers: [
        controller('main', { standsDown: true, preconditions, settings: { failsOver: true } }),
        controller('helper', { dependsOn: 'main' }),
      ],
      backoff: { initialMs: 500, maxMs: 8000 },
      leaderElect,
      election: { ...ELECTION, identity },
    });
    void manager.run(own.signal);
    await clock.advance(1000);
    return {
      manager,
      controller,
      contexts,
      lines: own.lines,
      stop: () => (own.stop.abort(), clock.advance(1000)),
      seeRival: () => (contexts.main.standDown('a rival wrote'), clock.advance(100)),
      writers: () =>
        Object.keys(contexts).filter((name) => !contexts[name].signal.aborted && !throws(contexts[name].assertLeading)),
    };
  }

  return {
    ...{ api, clock, start, admission },
    restartServer: () => watches.forEach((cut) => cut()),
    restore(version) {
      for (const cut of watches) cut();
      api.restore(version);
    },
    /** Runs the kubectl command that a process prints. */
    resume({ manager }) {
      const [, name, namespace, key, value] = /kubectl annotate lease (\S+) -n (\S+) --overwrite (\S+)=([^"]+)"/.exec(
        manager.readiness().join(),
      );
      api.patch('leases', `${namespace}/${name}`, { metadata: { annotations: { [key]: value } } });
      return clock.advance(20_000);
    },
  };
}

describe('a stand-down', () => {
  const holder = (holderIdentity) => ({ spec: { holderIdentity, leaseDurationSeconds: 1 } });
  test.each([
    ['a lost Lease', ({ api }) => api.patch('leases', LEASE, holder('someone else'))],
    ['a deleted Lease', ({ api }) => api.delete('leases', LEASE)],
    ['the removal of its annotation', ({ api }) => api.patch('leases', LEASE, { metadata: { annotations: null } })],
    ['a change of leader', (_it, { leader }) => leader.stop()],
    ['a restore', (it, { snapshot }) => it.restore(snapshot)],
    [
      'a restore that only a standby lives through',
      (it, { leader, snapshot }) => leader.stop().then(() => it.restore(snapshot)),
    ],
  ])('outlives %s and then a restart of every replica, and ends by the command that it prints', async (_, disturb) => {
    const it = cluster();
    const [leader, standby] = [await it.start('leader'), await it.start('standby')];
    const snapshot = it.api.version;
    expect(leader.writers()).toEqual(['main', 'helper']);
    await leader.seeRival();
    await disturb(it, { leader, snapshot });
    await it.clock.advance(60_000);
    expect([leader.writers(), standby.writers()]).toEqual([[], []]);

    await Promise.all([leader.stop(), standby.stop()]);
    const fresh = await it.start('fresh');
    await it.clock.advance(60_000);
    expect(fresh.writers()).toEqual([]);
    expect(fresh.lines).toContainEqual(expect.objectContaining({ level: 'error', reason: 'TwoWriters' }));
    await it.resume(fresh);
    expect([fresh.writers(), fresh.manager.readiness()]).toEqual([['main', 'helper'], []]);
  });

  test('is not ended by the command that ended the last one', async () => {
    const it = cluster();
    const leader = await it.start('leader');
    await leader.seeRival();
    await it.resume(leader);
    await leader.seeRival();
    await it.clock.advance(60_000);
    expect(leader.writers()).toEqual([]);
  });

  test('outlives a restore where there is no Lease, and says to restart', async () => {
    const it = cluster();
    const only = await it.start('only', { leaderElect: false });
    const snapshot = it.api.version;
    it.api.create('nodes', { metadata: { name: 'b' } });
    await only.seeRival();
    it.restore(snapshot);
    await it.clock.advance(60_000);
    expect(only.lines.map(({ message }) => message)).toContainEqual(expect.stringMatching(/restored; dropping/));
    expect([only.writers(), only.manager.readiness().join()]).toEqual([[], expect.stringMatching(/restart/)]);
  });
});

test('a restart of the API server casts no doubt on the history', async () => {
  const it = cluster();
  const leader = await it.start('leader');
  it.restartServer();
  await it.clock.advance(20_000);
  expect(leader.lines.filter(({ message }) => /contradicts|restored/.test(message))).toEqual([]);
  expect(leader.writers()).toEqual(['main', 'helper']);
});

test('nothing is written between the first sign of a restore and its proof', async () => {
  const it = cluster();
  const only = await it.start('only', { leaderElect: false });
  const snapshot = it.api.version;
  it.api.create('nodes', { metadata: { name: 'b' } });
  await it.clock.advance(100);
  it.restore(snapshot);
  await it.clock.advance(3000);
  expect(only.lines.filter(({ level }) => level === 'error')).toEqual([]);
  expect(only.writers()).toEqual([]);
});

test.each([true, false])('a controller writes only while its dependency does (election: %s)', async (leaderElect) => {
  let obstacle;
  const preconditions = [{ isContinuous: true, check: () => Promise.resolve(obstacle) }];
  const { start, clock } = cluster();
  const only = await start('only', { leaderElect, preconditions });
  obstacle = { reason: 'InterlockNotInForce', why: 'the policy is gone' };
  await clock.advance(1500);
  expect(only.writers()).toEqual([]);
  obstacle = undefined;
  await clock.advance(5000);
  expect(only.writers()).toEqual(['main', 'helper']);
});

test('a precondition that runs out stops writes at once, and ends the term although its check gets no answer', async () => {
  let holds = true;
  const check = () => (holds ? Promise.resolve(undefined) : Promise.reject(new Error('no answer')));
  const { start, clock } = cluster();
  const only = await start('only', { preconditions: [{ isContinuous: true, check, holds: () => holds }] });
  holds = false;
  expect(only.writers()).toEqual([]);
  await clock.advance(1500);
  expect(only.manager.readiness().join()).toMatch(/no answer/);
});

test('a replica that has stood down could not work, and checks nothing', async () => {
  const [upkeeps, checks] = [[], []];
  const precondition = (name) => ({
    check: async () => void checks.push(name),
    keepUp: async ({ couldWork }) => void upkeeps.push(couldWork),
    needsCaches: true,
  });
  const { start } = cluster();
  const leader = await start('leader', { preconditions: [precondition('leader')] });
  await start('standby', { preconditions: [precondition('standby')] });
  expect(upkeeps.map((couldWork) => couldWork())).toEqual([true, true]);
  await leader.seeRival();
  await start('late', { preconditions: [precondition('late')] });
  expect([upkeeps.map((couldWork) => couldWork()), checks.includes('late')]).toEqual([[false, false, false], false]);
});

test("a controller's Lease follows that of its dependency to another replica", async () => {
  const { api, start, clock } = cluster();
  const [first, second] = [await start('first'), await start('second')];
  api.patch('leases', LEASE, { spec: { holderIdentity: 'second' } });
  await clock.advance(5000);
  expect([first.writers(), second.writers()]).toEqual([[], ['main', 'helper']]);
});

test('a leader that wakes from a suspension, which only the wall clock shows, writes nothing until it has renewed', async () => {
  const { start, clock } = cluster();
  const leader = await start('leader');
  clock.stepWall(60_000);
  expect(leader.writers()).toEqual([]);
  await clock.advance(2000);
  expect(leader.writers()).toEqual(['main', 'helper']);
});

test.each([true, false])('admission that refuses annotations stops no election (at first: %s)', async (atFirst) => {
  const { api, start, clock, admission } = cluster();
  admission.refusesAnnotations = atFirst;
  const [first, second] = [await start('first'), await start('second')];
  admission.refusesAnnotations = true;
  await clock.advance(30_000);
  expect([first.writers(), second.writers()]).toEqual([['main', 'helper'], []]);
  await first.stop();
  expect(second.writers()).toEqual(['main', 'helper']);
  admission.refusesAnnotations = false;
  await clock.advance(302_000);
  expect(api.get('leases', LEASE).metadata.annotations).toHaveProperty(['volume-controllers/settings']);
});

test('the 403 of an API server that has yet to read its RBAC rules does not take the annotations off a Lease', async () => {
  const { api, start, clock, admission } = cluster();
  await start('first');
  admission.forbidsNextPut = true;
  await clock.advance(10_000);
  const states = ['main', 'helper'].map(
    (name) => api.get('leases', `ns/${name}`).metadata.annotations?.['volume-controllers/state'],
  );
  expect([admission.forbidsNextPut, ...states]).toEqual([false, expect.any(String), expect.any(String)]);
});

test('a standby that hears of a release and a new holder together leaves the Lease alone', async () => {
  const { api, start, clock } = cluster();
  api.create('leases', {
    metadata: { namespace: 'ns', name: 'main' },
    spec: { holderIdentity: 'old', leaseDurationSeconds: 15 },
  });
  const standby = await start('standby');
  for (const holderIdentity of ['', 'new']) api.patch('leases', LEASE, { spec: { holderIdentity } });
  await clock.advance(5000);
  expect([standby.writers(), api.get('leases', LEASE).spec.holderIdentity]).toEqual([[], 'new']);
});

test("the Lease tells a controller's state, and why it is blocked, for as long as a replica runs", async () => {
  let obstacle = { reason: 'InterlockNotInForce', why: 'the policy is gone' };
  const { api, start, clock } = cluster();
  const only = await start('only', { preconditions: [{ isContinuous: true, check: () => Promise.resolve(obstacle) }] });
  const after = async (ms) => {
    await clock.advance(ms);
    const { report, holder } = LeaderLeases.project(api.get('leases', LEASE));
    return clock.now() > report.staleAt ? 'stale' : [holder, report.state, report.why];
  };
  expect(await after(120_000)).toEqual(['', 'blocked', 'the policy is gone']);
  obstacle = undefined;
  expect(await after(5000)).toEqual(['only', 'writing', undefined]);
  obstacle = { reason: 'InterlockNotInForce', why: 'gone again' };
  expect(await after(2000)).toEqual(['', 'blocked', 'gone again']);
  await only.stop();
  expect(await after(60_000)).toBe('stale');
});

test('a controller that is added later leads too, also after a restore, and releases its Lease at the end', async () => {
  const it = cluster();
  const only = await it.start('only');
  const snapshot = it.api.version;
  only.manager.add([only.controller('late')], { ...ELECTION, identity: 'other', namespace: 'elsewhere' });
  await it.clock.advance(5000);
  const holder = () => it.api.get('leases', 'elsewhere/late').spec.holderIdentity;
  expect([only.writers(), holder()]).toEqual([['main', 'helper', 'late'], 'other']);
  it.restore(snapshot);
  await it.clock.advance(60_000);
  expect([only.writers(), holder()]).toEqual([['main', 'helper', 'late'], 'other']);
  await only.stop();
  expect(holder()).toBe('');
});

test('a periodic task goes on after a failure, and ends with the term', async () => {
  const { start, clock } = cluster();
  const only = await start('only');
  only.contexts.main.every(10_000, 'poll', () => Promise.reject(new Error('no answer')));
  await clock.advance(25_000);
  await only.seeRival();
  await clock.advance(60_000);
  expect(only.lines.filter(({ message }) => message === 'cannot poll')).toHaveLength(3);
});
