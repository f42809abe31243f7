import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { ListParser } from '../../pkg/kube/list-stream.ts';

function read(text, cuts = []) {
  const [bytes, items] = [Buffer.from(text), []];
  const parser = new ListParser((item, { resourceVersion }) => items.push([item, resourceVersion]));
  const edges = [0, ...cuts.map((cut) => cut % bytes.length).sort((a, b) => a - b), bytes.length];
  edges.slice(1).forEach((end, index) => parser.push(bytes.subarray(edges[index], end)));
  return { meta: parser.end(), items };
}

test('reads any list, cut anywhere, in either key order', () => {
  const awkward = fc.string({ unit: fc.constantFrom('"', '\\', '{', '}', '[', ']', ',', 'é', '😀', '\n') });
  const item = fc.record(
    { text: awkward, nested: fc.array(fc.record({ items: fc.array(awkward) }), { maxLength: 2 }) },
    { noNullPrototype: true },
  );
  const property = fc.property(
    fc.array(item),
    awkward,
    fc.array(fc.nat(), { maxLength: 80, size: 'max' }),
    fc.boolean(),
    fc.nat(2),
    (items, token, cuts, itemsFirst, indent) => {
      const metadata = { resourceVersion: '7', continue: token };
      const text = JSON.stringify(
        itemsFirst ? { items, metadata } : { kind: 'List', metadata, items },
        undefined,
        indent,
      );
      expect(read(text, cuts)).toEqual({ meta: metadata, items: items.map((each) => [each, '7']) });
    },
  );
  fc.assert(property, { seed: 3, numRuns: 500 });
});

test('null items are no items', () =>
  expect(read('{"metadata":{"resourceVersion":"1"},"items":null}').items).toEqual([]));

test.each([
  '{"metadata":{"resourceVersion":"1"},"items":[{"a":1}',
  '{"metadata":{"resourceVersion":"1"},"items":[{"a":}]}',
  '<html>',
  '{"items":[]}',
])('refuses %s, which could pass for a list with objects missing', (text) => expect(() => read(text)).toThrow(/not a/));
