import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import * as helpers from '../../controllers/index.ts';
import { comparePreference, fits, FreeVolumes } from '../../controllers/pv-binder/match.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { projectVolume } from '../../pkg/model/volume.ts';
import { refTo, wire } from '../support/objects.ts';

const [RWO, ROX, RWX] = ['ReadWriteOnce', 'ReadOnlyMany', 'ReadWriteMany'];
const matchFor = (claim, volumes, options) => helpers.findMatchingVolume(claim, volumes, options)?.metadata.name;

describe('findMatchingVolume', () => {
  test.each([
    ['the smallest that is large enough', { size: '2Gi' }, { a: {}, b: { size: '9Gi' }, c: { size: '3Gi' } }, 'c'],
    [
      'binary against decimal sizes',
      { size: ' 1Gi ' },
      { a: { size: '1G' }, b: { size: 1073741824 }, c: { size: '1074M' } },
      'b',
    ],
    [
      'sizes that differ beyond 2^53',
      { size: '9007199254740993' },
      { a: { size: '9007199254740992' }, b: { size: '9007199254740994' } },
      'b',
    ],
    ['fewer modes before a closer size', {}, { a: { accessModes: [RWO, RWX] }, b: { size: '9Gi' } }, 'b'],
    [
      'a reserved volume, whatever its class',
      {},
      { a: {}, b: { size: '9Gi', storageClassName: 'x', claimRef: refTo('c', '') } },
      'b',
    ],
    ['nothing reserved for a namesake', {}, { a: { claimRef: refTo('c', 'earlier') } }, undefined],
    [
      'a free volume if the reserved one is too small',
      { size: '2Gi' },
      { a: { claimRef: refTo('c') }, b: { size: '2Gi' } },
      'b',
    ],
    [
      'the beta annotation over the field',
      { storageClassName: 'x' },
      { a: { metadata: { annotations: { 'volume.beta.kubernetes.io/storage-class': 'x' } } } },
      'a',
    ],
    [
      'the same attributes class',
      { volumeAttributesClassName: 'fast' },
      { a: {}, b: { volumeAttributesClassName: 'fast' } },
      'b',
    ],
    ['Block for Block', { volumeMode: 'Block' }, { a: {}, b: { volumeMode: 'Block' } }, 'b'],
    [
      'nothing Released or being deleted',
      {},
      { a: { status: { phase: 'Released' } }, b: { metadata: { deletionTimestamp: new Date() } } },
      undefined,
    ],
    [
      'by selector expressions',
      {
        selector: {
          matchExpressions: [
            { key: 'tier', operator: 'NotIn', values: ['tin'] },
            { key: 'constructor', operator: 'DoesNotExist' },
          ],
        },
      },
      { a: { metadata: { labels: { tier: 'tin' } } }, b: {} },
      'b',
    ],
  ])('takes %s', (_, claim, volumes, expected) => {
    expect(
      matchFor(
        wire.claim('c', claim),
        Object.entries(volumes).map(([name, spec]) => wire.volume(name, spec)),
      ),
    ).toBe(expected);
  });

  const inZone = (zone) => ({
    nodeAffinity: {
      required: { nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] }] },
    },
  });
  const node = { metadata: { name: 'n', labels: { zone: 'west' } } };

  test('leaves a delayed claim to the scheduler, which gets a volume that its node can reach', () => {
    const volumes = [wire.volume('east', inZone('east')), wire.volume('west', { ...inZone('west'), size: '2Gi' })];
    expect(matchFor(wire.claim('c'), volumes, { delayBinding: true })).toBeUndefined();
    expect(matchFor(wire.claim('c'), volumes, { delayBinding: true, node })).toBe('west');
    expect(
      matchFor(wire.claim('c'), [wire.volume('mine', { ...inZone('east'), claimRef: refTo('c') }), ...volumes], {
        node,
      }),
    ).toBeUndefined();
  });
});

test('the single checks answer for plain objects', () => {
  const claim = wire.claim('c', { storageClassName: 'late', accessModes: [RWO, ROX] });
  expect(
    helpers.isDelayBindingMode(claim, [wire.storageClass('late', { volumeBindingMode: 'WaitForFirstConsumer' })]),
  ).toBe(true);
  expect(helpers.isDelayBindingMode(claim, [])).toBe(false);
  expect(
    ['', 'uid-c', 'other'].map((uid) =>
      helpers.isVolumeBoundToClaim(wire.volume('v', { claimRef: refTo('c', uid) }), claim),
    ),
  ).toEqual([true, true, false]);
  expect(['Filesystem', 'Block'].map((volumeMode) => helpers.checkVolumeMode({ spec: { volumeMode } }, claim))).toEqual(
    [true, false],
  );
  expect(
    [[RWO], [ROX, RWX, RWO]].map((accessModes) => helpers.checkAccessModes({ spec: { accessModes } }, claim)),
  ).toEqual([false, true]);
  expect(
    helpers.findMismatches(wire.volume('v', { size: '1Mi', storageClassName: 'late', accessModes: [RWO, ROX] }), claim),
  ).toEqual([{ field: 'capacity', has: '1Mi', wanted: '1Gi' }]);
});

test.each([
  [[{ matchFields: [{ key: 'metadata.name', operator: 'In', values: ['n'] }] }], true],
  [[{ matchExpressions: [{ key: 'disks', operator: 'Gt', values: ['9'] }] }], true],
  [[{ matchExpressions: [{ key: 'disks', operator: 'Lt', values: ['9'] }] }], false],
  [
    [
      { matchExpressions: [{ key: 'gpu', operator: 'Exists' }] },
      { matchExpressions: [{ key: 'disks', operator: 'Exists' }] },
    ],
    true,
  ],
  [[{}], false],
  [[], false],
])('node affinity %j gives %s', (nodeSelectorTerms, expected) => {
  const volume = { spec: { nodeAffinity: { required: { nodeSelectorTerms } } } };
  expect(helpers.checkNodeAffinity(volume, { metadata: { name: 'n', labels: { disks: '10' } } })).toBe(expected);
});

test('after any changes, the index finds what a scan of all volumes finds', () => {
  const shape = {
    size: fc.constantFrom('1G', '1Gi', '1024Mi', '2Gi', '3Gi'),
    accessModes: fc.shuffledSubarray([RWO, ROX, RWX], { minLength: 1 }),
    storageClassName: fc.constantFrom('', 'a'),
  };
  const labels = fc.constantFrom({}, { tier: 'gold' });
  const volume = fc.record({
    ...shape,
    metadata: fc.record({ labels }),
    status: fc.record({ phase: fc.constantFrom('Available', 'Available', 'Released') }),
  });
  const changes = fc.array(fc.tuple(fc.nat(12), fc.option(volume)), { maxLength: 60, size: 'max' });
  const property = fc.property(
    changes,
    fc.record({ ...shape, selector: fc.record({ matchLabels: labels }) }),
    (steps, spec) => {
      const [index, all, claim] = [new FreeVolumes(), new Map(), projectClaim(wire.claim('c', spec))];
      for (const [id, change] of steps) {
        const after = change ? projectVolume(wire.volume(`v${id}`, change)) : undefined;
        index.update(all.get(id), after);
        all.set(id, after);
      }
      expect(index.best(claim)).toBe(
        [...all.values()].filter((each) => each && fits(each, claim, 'free')).sort(comparePreference)[0],
      );
    },
  );
  fc.assert(property, { seed: 1, numRuns: 400 });
});
