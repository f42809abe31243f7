import { expect, test } from '@jest/globals';
import { Loop } from '../../pkg/runtime/loop.ts';
import { sampleOf } from '../support/cluster.ts';
import { fakeServices } from '../support/services.ts';

const GRACE_MS = 60_000;

function dryRun() {
  const services = fakeServices();
  const wanted = new Map();
  const applied = [];
  const loop = new Loop(
    { name: 'test', decide: (key) => ({ action: wanted.get(key) }), apply: async (action) => applied.push(action) },
    { ...services, controller: 'c', backoff: { initialMs: 1, maxMs: 1 }, record() {}, dryRunGraceMs: GRACE_MS },
  );
  return {
    ...services,
    applied,
    async want(key, action, forMs) {
      wanted.set(key, action);
      loop.add(key);
      await services.clock.advance(forMs);
    },
    async counts() {
      const text = await services.metrics.render();
      return ['divergences_total', 'divergent'].map(
        (name) => sampleOf(text, `volume_controllers_dry_run_${name}`) ?? 0,
      );
    },
  };
}

test('an action counts once, when its grace ends, with no event to prompt it, and is never applied', async () => {
  const { want, counts, clock, applied, lines } = dryRun();
  await want('a', { kind: 'attach' }, GRACE_MS - 1);
  expect(await counts()).toEqual([0, 0]);
  await clock.advance(1);
  expect(await counts()).toEqual([1, 1]);
  await want('a', { kind: 'attach' }, 10 * GRACE_MS);
  expect(await counts()).toEqual([1, 1]);
  await want('a', undefined, 0);
  expect(await counts()).toEqual([1, 0]);
  expect(applied).toEqual([]);
  expect(lines.map(({ level, key }) => [level, key])).toEqual([
    ['info', 'a'],
    ['warn', 'a'],
  ]);
});

test('an action that someone takes in time does not count, and each step has a grace of its own', async () => {
  const { want, counts } = dryRun();
  for (const kind of ['reserve', 'bind', 'reserve']) await want('a', { kind }, GRACE_MS - 1);
  await want('a', undefined, 10 * GRACE_MS);
  expect(await counts()).toEqual([0, 0]);
});

test('deciding the same action again does not restart its grace', async () => {
  const { want, counts } = dryRun();
  for (const intent of ['volume-1', 'volume-2']) await want('a', { kind: 'reserve', intent }, GRACE_MS / 2);
  expect(await counts()).toEqual([1, 1]);
});

test('our own bookkeeping never counts', async () => {
  const { want, counts, lines } = dryRun();
  await want('a', { kind: 'record', bookkeeping: true }, 10 * GRACE_MS);
  expect(await counts()).toEqual([0, 0]);
  expect(lines).toEqual([]);
});
