import { expect, test } from '@jest/globals';
import { range } from '../support/wait.ts';
import { ACTIONS } from './actions.ts';
import { simulateProvisioning } from './provisioning.ts';
import { describeFailure, simulate, WRITE_FAULTS } from './simulate.ts';

const OUTCOMES = [
  ...['attach', 'mount', 'detach', 'attach past a failed detach', 'driver error', 'leader change', 'resize'],
  ...['forced: timeout', 'forced: fenced', 'forced: declared safe', 'forced: failover', 'failover'],
  ...['aimed at a write', 'aimed at a clock', 'catch up with no list', 'lagging list', 'restore declared'],
  ...['default timeout waited out', 'replaced on the same node', 'replaced elsewhere'],
];

test('300 seeds keep every invariant and converge, and between them meet every fault', async () => {
  const results = [];
  for (const index of range(300)) {
    results.push(await simulate(index + 1));
    await new Promise(setImmediate);
  }
  expect(results.filter(({ failure }) => failure).map(describeFailure)).toEqual([]);
  const met = new Set(results.flatMap(({ counts }) => Object.keys(counts)));
  expect([...Object.keys(ACTIONS), ...WRITE_FAULTS, ...OUTCOMES].filter((what) => !met.has(what))).toEqual([]);
}, 900_000);

test('150 seeds of csi-provisioner lose and leak no disk', async () => {
  const results = [];
  for (const index of range(150)) results.push(await simulateProvisioning(index + 1));
  expect(results.filter(({ failure }) => failure).map(describeFailure)).toEqual([]);
  const met = new Set(results.flatMap(({ counts }) => Object.keys(counts)));
  const outcomes = ['disk made', 'disk cloned', 'disk deleted', 'disk discarded', 'leak reported'];
  expect(outcomes.filter((what) => !met.has(what))).toEqual([]);
}, 900_000);

test('a seed replays step for step, whatever ran before it', async () => {
  const traceOf = async (seed) => {
    const lines = [];
    await simulate(seed, (line) => lines.push(line));
    return lines;
  };
  const first = await traceOf(7);
  expect(await traceOf(8)).not.toEqual(first);
  expect(await traceOf(7)).toEqual(first);
});
