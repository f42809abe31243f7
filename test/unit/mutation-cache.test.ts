import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { MutationCache } from '../../pkg/cache/mutation-cache.ts';
import { virtualClock } from '../support/virtual-clock.ts';

const object = (name, version, uid = name) => ({ name, namespace: '', uid, resourceVersion: String(version) });
const contents = ({ store }) =>
  [...store.values()].map(({ uid, resourceVersion }) => `${uid}@${resourceVersion}`).sort();

function list(cache, version, items) {
  const listing = cache.beginList(String(version));
  for (const item of items) listing.item(item, item);
  listing.end();
  return cache;
}
const cacheOf = (version, ...items) =>
  list(new MutationCache(virtualClock(), { remembersDeleted: true, onContradiction() {} }), version, items);

test("a write's reply stays until the watch has caught up", () => {
  const cache = cacheOf(9, object('a', 8));
  cache.mutation(object('a', 11));
  cache.observe(object('a', 10));
  expect(contents(cache)).toEqual(['a@11']);
});

test('only the very version in the store counts as had', () => {
  const cache = cacheOf(9, object('a', 8));
  const had = [object('a', 7), object('a', 8), object('a', 9), object('b', 8), { name: 'b' }];
  expect(had.map((metadata) => cache.has({ metadata }))).toEqual([false, true, false, false, false]);
});

test('a late reply does not bring back what the watch has deleted', () => {
  const cache = cacheOf(1, object('a', 1));
  cache.observeDeletion(object('a', 3), undefined);
  cache.advance('3');
  cache.mutation(object('a', 2));
  expect(contents(cache)).toEqual([]);
});

test('a late watch does not bring back what a reply showed gone, and supplies its final state', () => {
  const cache = cacheOf(1, object('a', 1));
  cache.mutationDeleted(object('a', 1));
  cache.observe(object('a', 2));
  expect([contents(cache), cache.store.recentlyDeleted.get('a').final]).toEqual([[], false]);
  cache.observeDeletion(object('a', 3), object('a', 3));
  expect(cache.store.recentlyDeleted.get('a')).toMatchObject({ final: true, last: { resourceVersion: '3' } });
});

test("the newest change counts a write's reply and no bookmark, and is unknown until the watch shows a deletion", () => {
  const cache = cacheOf(5, object('a', 1));
  cache.mutation(object('b', 7));
  cache.bookmark('9');
  expect(cache.newestChange).toBe('7');
  cache.mutationDeleted(object('a', 1));
  expect(cache.newestChange).toBeUndefined();
  cache.observeDeletion(object('a', 10), undefined);
  cache.advance('10');
  expect(cache.newestChange).toBe('10');
});

test('a relist infers deletions, keeps newer writes, and tells a changed UID as delete then add', () => {
  const cache = cacheOf(3, object('a', 1), object('b', 2));
  cache.mutation(object('c', 20));
  const heard = [];
  cache.store.subscribe((before, after) => heard.push([before?.uid, after?.uid]));
  expect(contents(list(cache, 10, [object('b', 9, 'b2')]))).toEqual(['b2@9', 'c@20']);
  expect(heard).toEqual([
    ['b', undefined],
    [undefined, 'b2'],
    ['a', undefined],
  ]);
});

describe('a reply that was asked for after version 100 was seen', () => {
  const check = (item, meanwhile = () => undefined) => {
    const cache = cacheOf(100, object('a', 90), object('buried', 95));
    cache.mutationDeleted(object('buried', 95));
    return cache.during(async (baseline) => {
      meanwhile(cache);
      cache.checkItem(baseline, item);
      return 'follows';
    });
  };

  test.each([
    ['an older version', object('a', 40)],
    ['the same version with other content', { ...object('a', 90), phase: 'Bound' }],
    ['a version that the watch passed without showing', object('a', 99)],
    ['an object that the watch showed deleted', object('b', 50)],
    ['an object that a reply showed deleted', object('buried', 120)],
  ])('shows a restore by %s', (_, item) => expect(check(item)).rejects.toThrow(/restored/));

  test.each([
    ['the same version', object('a', 90)],
    ['a later version', object('a', 101)],
    ['a new object', object('b', 101)],
    ['a version that the watch has overtaken since', object('a', 90), (cache) => cache.observe(object('a', 105))],
    ['an object that was deleted since', object('a', 90), (cache) => cache.observeDeletion(object('a', 105))],
  ])('raises no alarm with %s', (_, ...situation) => expect(check(...situation)).resolves.toBe('follows'));

  test('shows a restore by the version of a list, even an empty one', async () => {
    const cache = cacheOf(100);
    const listAt = (version) => cache.during(async (baseline) => cache.checkListVersion(baseline, version));
    await listAt('100');
    await expect(listAt('99')).rejects.toThrow(/restored/);
  });
});

test('however replies and the watch interleave, no version goes back and the end is the truth', () => {
  const step = fc.tuple(
    fc.constantFrom('write', 'write', 'delete', 'watch', 'reply', 'relist'),
    fc.constantFrom('a', 'b'),
    fc.nat(5),
  );
  const property = fc.property(fc.array(step, { maxLength: 50, size: 'max' }), (steps) => {
    const [cache, truth, highest, replies] = [cacheOf(1), new Map(), new Map(), []];
    let [version, events] = [1, []];
    cache.store.subscribe((_, after) => {
      if (!after) return;
      expect(Number(after.resourceVersion)).toBeGreaterThan(highest.get(after.name) ?? 0);
      highest.set(after.name, Number(after.resourceVersion));
    });
    const deliver = ({ item, deleted }) => {
      if (deleted) cache.observeDeletion(item, item);
      else cache.observe(item);
      cache.advance(item.resourceVersion);
    };
    for (const [kind, name, pick] of steps) {
      if (kind === 'write' || (kind === 'delete' && truth.has(name))) {
        const item = object(name, ++version, truth.get(name)?.uid ?? `${name}${version}`);
        if (kind === 'write') truth.set(name, item);
        else truth.delete(name);
        events.push({ item, deleted: kind === 'delete' });
        replies.push(() => (kind === 'write' ? cache.mutation(item) : cache.mutationDeleted(item)));
      } else if (kind === 'watch' && events.length) deliver(events.shift());
      else if (kind === 'reply') replies.splice(pick % (replies.length || 1), 1)[0]?.();
      else if (kind === 'relist') {
        list(cache, version, [...truth.values()]);
        events = [];
      }
    }
    events.forEach(deliver);
    replies.forEach((reply) => reply());
    expect(contents(cache)).toEqual(contents({ store: truth }));
  });
  fc.assert(property, { seed: 2, numRuns: 1500 });
});
