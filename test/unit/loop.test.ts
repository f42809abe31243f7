import { expect, test } from '@jest/globals';
import { ApiError } from '../../pkg/kube/errors.ts';
import { warning } from '../../pkg/model/decision.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { Loop } from '../../pkg/runtime/loop.ts';
import { DEFAULT_BACKOFF } from '../../pkg/time/backoff.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import { sampleOf } from '../support/cluster.ts';
import { fakeServices } from '../support/services.ts';
import { range } from '../support/wait.ts';

/** A loop over `wanted`, a map from key to the kind of action it needs. An action that succeeds clears its key. */
function setUp({ perform = () => undefined, ...spec } = {}) {
  const services = fakeServices();
  const [wanted, attempts, events] = [new Map(), [], []];
  async function apply({ kind, key }) {
    attempts.push({ key, kind, at: services.clock.monotonic() });
    await perform({ key, kind }, services);
    wanted.delete(key);
  }
  const decide = (key) => (wanted.has(key) ? { action: { kind: wanted.get(key), key } } : {});
  const loop = new Loop(
    { name: 'test', decide, apply, ...spec },
    { ...services, controller: 'c', backoff: DEFAULT_BACKOFF, record: (notice) => events.push(notice.message) },
  );
  const want = (key, kind = 'go', urgency = 'fresh') => {
    wanted.set(key, kind);
    loop.add(key, urgency);
  };
  return { ...services, loop, want, attempts, events };
}
const refuse = () => Promise.reject(new Error('refused'));

test('a failing key backs off exponentially, whatever events come, and delays no other', async () => {
  const { clock, want, attempts } = setUp({ perform: ({ key }) => key === 'bad' && refuse() });
  want('bad');
  await clock.advance(600);
  want('bad');
  want('good');
  await clock.advance(3000);
  expect(attempts.map(({ key, at }) => `${key}@${at}`)).toEqual([
    'bad@0',
    'bad@500',
    'good@600',
    'bad@1500',
    'bad@3500',
  ]);
});

test('a change of intent ends the backoff', async () => {
  const { clock, want, attempts } = setUp({ perform: ({ kind }) => kind === 'attach' && refuse() });
  want('a', 'attach');
  await clock.advance(4000);
  want('a', 'detach');
  await clock.advance();
  expect(attempts.at(-1)).toEqual({ key: 'a', kind: 'detach', at: 4000 });
});

test('a conflict is decided again at once', async () => {
  let conflicts = 2;
  const { clock, want, attempts } = setUp({
    perform: () => conflicts-- > 0 && Promise.reject(new ApiError('stale', { status: 409, uncertain: false })),
  });
  want('a');
  await clock.advance();
  expect(attempts.map(({ at }) => at)).toEqual([0, 0, 0]);
});

test('an action that never takes effect does not spin', async () => {
  let applied = 0;
  const { clock, loop, lines } = setUp({
    decide: () => ({ action: { kind: 'undone' } }),
    apply: async () => applied++,
  });
  loop.add('a');
  await clock.advance(60_000);
  expect(applied).toBeLessThan(100);
  expect(lines).toContainEqual(expect.objectContaining({ error: expect.stringContaining('does not take effect') }));
});

test('a decision that throws stops only its own key', async () => {
  const decided = [];
  const { clock, loop, lines } = setUp({ decide: (key) => (key === 'bad' ? key.no.such : decided.push(key) && {}) });
  loop.addBacklog(['bad', 'good']);
  await clock.advance();
  expect(decided).toEqual(['good']);
  expect(lines).toContainEqual(expect.objectContaining({ level: 'error', key: 'bad' }));
});

test('a new key does not wait behind the backlog, and one key never runs twice at once', async () => {
  const { clock, want, attempts } = setUp({ workers: 4, perform: (_, services) => sleep(services.clock, 100) });
  for (const index of range(50)) want(`old${index}`, 'go', 'backlog');
  await clock.advance(10);
  want('new');
  want('old0');
  await clock.advance(50);
  expect(attempts.map(({ key, at }) => `${key}@${at}`)).toEqual(['old0@0', 'old1@0', 'new@10']);
});

test('a wait is announced once, is counted by reason, and ends at its deadline or its topic', async () => {
  let [decisions, message] = [0, 'first'];
  const pod = { namespace: 'ns', name: 'p', uid: 'u' };
  const decide = (_, now) =>
    ++decisions && {
      wait: { reason: 'Slow', message, until: now + 1000, wakeOn: ['topic'] },
      notices: [warning(PODS, pod, 'Slow', message)],
    };
  const { clock, loop, events, metrics, stop } = setUp({ decide });
  loop.add('a');
  await clock.advance(2500);
  expect([decisions, events]).toEqual([3, ['first']]);
  message = 'second';
  loop.wake('topic');
  await clock.advance();
  expect(events).toEqual(['first', 'second']);
  expect(sampleOf(await metrics.render(), 'volume_controllers_waiting_oldest_seconds', { reason: 'Slow' })).toBe(2.5);
  stop.abort();
  expect(sampleOf(await metrics.render(), 'volume_controllers_waiting')).toBeUndefined();
});
