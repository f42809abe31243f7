import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseQuantity } from '../../pkg/model/quantity.ts';
import {
  formatBytes,
  isOfBackingDisk,
  percentOfBytesUsed,
  percentOfInodesUsed,
  usageFrom,
} from '../../pkg/model/usage.ts';
import { MAX_POD_BYTES, MAX_PODS, MAX_SUMMARY_BYTES, parseSummary, SummaryParser } from '../../pkg/usage/summary.ts';

const FIGURES = {
  capacityBytes: 1000,
  availableBytes: 150,
  usedBytes: 800,
  inodes: 100,
  inodesFree: 90,
  inodesUsed: 10,
};
const pods = new Map([
  ['ns/here', { uid: 'u1', nodeName: 'a', claims: ['ns/data'] }],
  ['ns/too', { uid: 'u2', nodeName: 'a', claims: ['ns/data'] }],
  ['ns/there', { uid: 'u3', nodeName: 'b', claims: ['ns/other'] }],
]);
const stats = (name, uid, claim, more = {}, namespace = 'ns') => ({
  podRef: { namespace: 'ns', name, uid },
  volume: [
    { name: 'token', ...FIGURES },
    { name: 'v', pvcRef: { namespace, name: claim }, time: '2026-01-01T00:00:00Z', ...FIGURES, ...more },
  ],
});
const summary = (...all) => JSON.stringify({ node: { nodeName: 'a', systemContainers: [{}] }, pods: all }, null, 1);

test('reserved blocks count as used', () => {
  const usage = parseSummary(summary(stats('here', 'u1', 'data')), 'a', pods).get('ns/data')!;
  expect([percentOfBytesUsed(usage), percentOfInodesUsed(usage)]).toEqual([85, 10]);
  expect(usage.measuredAt).toBe(Date.UTC(2026, 0));
});

test.each([
  ['a pod on another node', stats('there', 'u3', 'other')],
  ['a pod that does not exist', stats('made-up', 'u1', 'data')],
  ['an earlier pod of the same name', stats('here', 'u0', 'data')],
  ['a claim that the pod does not use', stats('here', 'u1', 'other')],
  ['a claim in another namespace', stats('here', 'u1', 'data', {}, 'elsewhere')],
])('a kubelet is not believed about %s', (_what, pod) => {
  expect(parseSummary(summary(pod), 'a', pods).size).toBe(0);
});

test('of two pods on one claim, the newer figures count', () => {
  const newer = stats('too', 'u2', 'data', { time: '2026-01-01T00:01:00Z', availableBytes: 7 });
  for (const all of [
    [newer, stats('here', 'u1', 'data')],
    [stats('here', 'u1', 'data'), newer],
  ])
    expect(parseSummary(summary(...all), 'a', pods).get('ns/data')!.availableBytes).toBe(7);
});

test.each([
  { availableBytes: undefined },
  { availableBytes: null },
  { availableBytes: '0' },
  { availableBytes: -1 },
  { availableBytes: 1001 },
  { availableBytes: 0, usedBytes: 0 },
  { capacityBytes: 0, availableBytes: 0 },
  { capacityBytes: 2 ** 64 },
])('%j is unknown, not full', (more) => {
  expect(usageFrom({ ...FIGURES, ...more }, 0)).toBeUndefined();
});

test.each([
  { inodesFree: undefined },
  { inodes: 0, inodesFree: 0 },
  { inodesFree: 2 ** 64 },
  { inodesFree: 0, inodesUsed: 0 },
  { inodesFree: 0, inodesUsed: 101 },
])('%j leaves the inodes unknown and keeps the bytes', (more) => {
  expect(usageFrom({ ...FIGURES, ...more }, 0)).toMatchObject({ availableBytes: 150, inodes: undefined });
});

test.each([
  ['HTML', '<html>', /not a summary/],
  ['another object', '{"kind":"Status"}', /not a summary/],
  ['half a reply', summary(stats('here', 'u1', 'data')).slice(0, -3), /not a summary/],
  ['an endless pod', `{"pods":[{"x":"${'x'.repeat(MAX_POD_BYTES)}`, /limit of 1048576 bytes/],
  ['endless pods', `{"pods":[${'{},'.repeat(MAX_PODS)}`, /limit of 5000 pods/],
  ['endless arrays', `{${'"a":[],'.repeat(MAX_PODS + 1)}`, /limit of 5000 pods/],
  ['endless space', `{"pods":[${' '.repeat(MAX_SUMMARY_BYTES)}`, /limit of 16777216 bytes/],
])('%s is refused', (_what, body, message) => {
  expect(() => parseSummary(body, 'a', pods)).toThrow(message);
});

test('a summary reads the same however it is cut, and whatever another pod holds', () => {
  const expected = parseSummary(summary(stats('here', 'u1', 'data')), 'a', pods);
  const property = fc.property(fc.jsonValue(), fc.integer({ min: 1, max: 200 }), (odd, size) => {
    const other = { podRef: { namespace: 'ns', name: 'too' }, volume: [odd, { pvcRef: odd }] };
    const body = Buffer.from(summary(other, stats('here', 'u1', 'data')));
    const parser = new SummaryParser('a', pods);
    for (let at = 0; at < body.length; at += size) parser.push(body.subarray(at, at + size));
    expect(parser.end()).toEqual(expected);
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  [970, false],
  [1100, false],
  [1600, true],
])('a filesystem of %d bytes under a claim of 1000: is the backing disk: %s', (capacityBytes, expected) => {
  const claim = { request: parseQuantity(500), capacity: parseQuantity(1000) };
  expect(isOfBackingDisk(usageFrom({ ...FIGURES, capacityBytes }, 0)!, claim)).toBe(expected);
});

test('sizes are written for a reader', () => {
  expect([0, 1023, 1024, 9.7 * 2 ** 30].map(formatBytes)).toEqual(['0', '1023', '1Ki', '9.7Gi']);
});
