import { expect, test } from '@jest/globals';
import { Recent } from '../../pkg/cache/recent.ts';
import { sweeper } from '../../pkg/runtime/sweep.ts';

/** Each visit takes 0.4 ms, so three fit in a slice. */
function slowSweeps() {
  const ticks = [];
  let now = 0;
  const term = new AbortController();
  const sweep = sweeper({ monotonic: () => now, after: (_ms, callback) => ticks.push(callback) }, term.signal);
  const visited = [];
  return {
    term,
    sweep: (items) => sweep(items, (item) => (visited.push(item), (now += 0.4))),
    slices() {
      const slices = [visited.splice(0).join('')];
      while (ticks.length) {
        ticks.shift()();
        slices.push(visited.splice(0).join(''));
      }
      return slices;
    },
  };
}

test('sweeps give way between slices, and keep their order', () => {
  const { sweep, slices } = slowSweeps();
  sweep('abcd');
  sweep('efgh');
  expect(slices()).toEqual(['abc', 'def', 'gh']);
  sweep('i');
  expect(slices()).toEqual(['i']);
});

test('a sweep of a cache skips what is deleted meanwhile, and misses nothing else', () => {
  const { sweep, slices } = slowSweeps();
  const cache = new Set('abcde');
  sweep(cache);
  cache.delete('a');
  cache.delete('d');
  cache.add('f');
  expect(slices()).toEqual(['abc', 'ef']);
});

test('a sweep ends with its term', () => {
  const { sweep, slices, term } = slowSweeps();
  sweep('abcde');
  term.abort();
  expect(slices().join('')).toBe('abc');
});

test.each([
  ['', ''],
  ['ab', 'ba'],
  ['abc', 'cba'],
  ['abcde', 'edc'],
])('of %j, the three most recent are %j', (added, kept) => {
  const recent = new Recent(3);
  for (const item of added) recent.add(item);
  expect(recent.newestFirst().join('')).toBe(kept);
});
