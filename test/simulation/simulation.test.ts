import { expect, test } from '@jest/globals';
import { range } from '../support/wait.ts';
import { ACTIONS } from './actions.ts';
import { describeFailure, simulate, WRITE_FAULTS } from './simulate.ts';

const OUTCOMES = [
  ...['attach', 'mount', 'detach', 'attach past a failed detach', 'driver error', 'leader change', 'resize'],
  ...['forced: timeout', 'forced: fenced', 'forced: declared safe', 'forced: failover', 'failover'],
  ...['aimed at a write', 'aimed at a clock', 'catch up with no list'],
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

test.each([
  [3135, 'a failover whose claim was made again'],
  [4848, "a slow read before a failover's first step"],
  [4851, 'two dead nodes that report one iSCSI disk'],
  [903, 'a failover whose claim and Node were both made again'],
  [1380, "someone else's attachment that fails to detach from a Node that no leader saw"],
  [1711, 'the last user of a lost claim, which leaves while its disk is reported elsewhere'],
  [10_093, 'a forced delete that lands after the node has recovered'],
  [11_309, 'a claim that is made again under a pod that no record names'],
  [12_344, 'a deleted pod whose claim is made again for a disk that was never attached'],
  [14_307, 'a Lost phase that is resent after a 429 and a restore'],
  [17_211, "a failover that a neighbour's deletion makes possible"],
])('seed %d, which meets %s, passes', async (seed) => expect((await simulate(seed)).failure).toBeUndefined());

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
