import { describe, expect, test } from '@jest/globals';
import { decideClaim, decideSet } from '../../controllers/statefulset-claims/decide.ts';
import { REQUEST_FIELD, withoutOurs } from '../../pkg/model/authorship.ts';
import { readSize } from '../../pkg/model/growth.ts';
import { parseQuantity } from '../../pkg/model/quantity.ts';
import { readClaimSizes, StatefulSetsWithClaims } from '../../pkg/model/stateful-set.ts';
import { rngOf } from '../parity/rng.ts';
import { storeOf, storesOf, wire } from '../support/objects.ts';
import { ago, findingsOf } from '../support/snapshot.ts';
import { asking, LIMIT, setManifest } from '../support/stateful-sets.ts';

const set = (name, templates, options = {}) =>
  setManifest({ id: 'ns' }, name, templates, { ...options, metadata: { uid: name, ...options.metadata } });
const claim = (name, size, labels, { metadata, ...more } = {}) =>
  wire.claim(name, {
    size,
    storageClassName: 'ns',
    metadata: { labels, ...metadata },
    status: { phase: 'Bound' },
    ...more,
  });
const limited = (limit) =>
  wire.storageClass('ns', { allowVolumeExpansion: true, metadata: { annotations: limit && { [LIMIT]: limit } } });

function decide(sets, one, classes = [limited()]) {
  const view = { ...storesOf({ claims: [one], classes }), statefulSets: storeOf(StatefulSetsWithClaims, ...sets) };
  return decideClaim(view, `ns/${one.metadata.name}`);
}
const outcome = ({ action, wait }) => action?.intent ?? action?.kind ?? wait?.reason ?? 'nothing';

const DB = { app: 'db' };
const db = set('db', { data: '2Gi' }, asking('data=10Gi'));
const own = claim('data-db-0', '2Gi', DB);

describe('the size of a claim', () => {
  test.each([
    ['the annotation is larger', db, own, '10Gi'],
    ['the template is larger', set('db', { data: '20Gi' }, asking('data=10Gi')), own, '20Gi'],
    ['there is no annotation', set('db', { data: '3Gi' }), own, '3Gi'],
    ['it has that size', db, claim('data-db-0', '10240Mi', DB), 'nothing'],
    ['it is larger', db, claim('data-db-0', '11Gi', DB), 'nothing'],
    ['a scale-down left it', db, claim('data-db-17', '2Gi', DB), '10Gi'],
    ['it is Pending', db, claim('data-db-0', '2Gi', DB, { status: {} }), 'nothing'],
    ['it is being deleted', db, claim('data-db-0', '2Gi', DB, { metadata: { deletionTimestamp: ago(1) } }), 'nothing'],
    [
      'the set is being deleted',
      set('db', { data: '3Gi' }, { metadata: { deletionTimestamp: ago(1) } }),
      own,
      'nothing',
    ],
    ['it has no class', db, claim('data-db-0', '2Gi', DB, { storageClassName: '' }), 'SetGrowthRefused'],
    ['another entry is unreadable', set('db', { data: '2Gi' }, asking('wal=x,data=4Gi')), own, '4Gi'],
  ])('%s', (_, given, one, expected) => expect(outcome(decide([given], one))).toBe(expected));

  test.each([
    ['is missing', [], 'SetGrowthRefused'],
    ['cannot expand', [wire.storageClass('ns')], 'SetGrowthRefused'],
    ['allows it', [limited('10Gi')], '10Gi'],
    ['allows a part', [limited('5Gi')], '5Gi'],
    ['allows no more', [limited('2Gi')], 'SetGrowthCapped'],
    ['allows less than it has', [limited('1Gi')], 'SetGrowthCapped'],
    ['has an unreadable limit', [limited('5 GB')], 'SetGrowthCapped'],
  ])('its class %s', (_, classes, expected) => {
    const decision = decide([db], own, classes);
    expect(outcome(decision)).toBe(expected);
    if (decision.wait) expect(decision.events).toMatchObject([{ type: 'Warning', about: { uid: 'db' } }]);
  });
});

describe('whose claim it is', () => {
  test.each([
    ['data-db-0', undefined, '10Gi'],
    ['data-db-0', { backup: 'yes' }, '10Gi'],
    ['data-db-0', { app: 'other' }, 'ClaimOfUnknownSet'],
    ['data-db-5', { app: 'other' }, 'nothing'],
    ...['data-db', 'data-db-01', 'data-db-1-0', 'data-db-x', 'data-db--1', 'wal-db-0'].map((name) => [
      name,
      DB,
      'nothing',
    ]),
  ])('%s with labels %j and no rival', (name, labels, expected) =>
    expect(outcome(decide([db], claim(name, '2Gi', labels)))).toBe(expected),
  );

  const byExpression = { selector: { matchExpressions: [{ key: 'app', operator: 'NotIn', values: ['b'] }] } };
  test.each([
    [{ app: 'b' }, {}, '3Gi'],
    [{ app: 'a-b' }, {}, '5Gi'],
    [undefined, {}, 'ClaimOfUnknownSet'],
    [{ app: 'neither' }, {}, 'ClaimOfUnknownSet'],
    [{ app: 'b' }, { selector: { matchLabels: { app: 'b' } } }, 'ClaimOfUnknownSet'],
    [undefined, byExpression, 'ClaimOfUnknownSet'],
    [{ app: 'x' }, byExpression, '5Gi'],
  ])('a name that fits two sets, with labels %j and a rival of %j', (labels, rival, expected) => {
    const sets = [set('b', { 'data-a': '3Gi' }), set('a-b', { data: '5Gi' }, rival)];
    expect(outcome(decide(sets, claim('data-a-b-0', '2Gi', labels)))).toBe(expected);
  });

  test('a set of another namespace is no owner', () =>
    expect(outcome(decide([set('db', { data: '3Gi' }, { metadata: { namespace: 'other' } })], own))).toBe('nothing'));
});

describe('claim-sizes', () => {
  test.each([
    ['', {}],
    [' data = 20Gi ,\r\n wal=1.5G,\n', { data: '20Gi', wal: '1.5G' }],
    ['data=1.1Gi', { data: '1181116007' }],
    ['data=20GB', {}, /"data=20GB" is not/],
    ['20Gi', {}, /"20Gi" is not/],
    ['data=-1Gi,wal=1Gi', { wal: '1Gi' }, /is not/],
    ['data=500m', {}, /is not/],
    ['data=1e99', {}, /is not/],
    ['data=1Gi=2Gi', {}, /is not/],
    ['dat=1Gi', {}, /no volumeClaimTemplate named "dat"/],
    ['data=1Gi,data=2Gi,data=3Gi', {}, /twice/],
    ['data=\u001b[2J', {}, /\\u001b/],
    ['data=1Gi'.padEnd(5000), {}, /limit of 4096/],
  ])('case %#', (text, expected, error = undefined) => {
    const read = readClaimSizes(text, ['data', 'wal']);
    expect(Object.fromEntries([...read.sizes].map(([name, size]) => [name, size.text]))).toEqual(expected);
    expect(read.error).toEqual(error && expect.stringMatching(error));
  });

  test('is a Warning on a set with no template', () =>
    expect(decideSet(StatefulSetsWithClaims.project(set('db', {}, asking('data=1Gi')))).events).toMatchObject([
      { type: 'Warning', reason: 'InvalidClaimSizes' },
    ]));

  test('zero is a size', () => expect(readSize('0').nanos).toBe(0n));
});

describe('after a growth', () => {
  const request = { 'f:spec': { 'f:resources': { 'f:requests': { 'f:storage': {} } } } };
  const managedFields = [
    { manager: 'helm', fieldsV1: { 'f:spec': { 'f:accessModes': {} } } },
    { manager: 'volume-controllers', fieldsV1: { 'f:metadata': { 'f:annotations': { '.': {} } }, ...request } },
  ];
  const metadata = { managedFields, annotations: { 'volume-controllers/grown-from': '1Gi' } };

  test('the request is given up, unless there is more to grow', () => {
    expect(outcome(decide([db], claim('data-db-0', '10Gi', DB, { metadata })))).toBe('disown-request');
    expect(outcome(decide([db], claim('data-db-0', '5Gi', DB, { metadata })))).toBe('10Gi');
  });

  test('nothing else is given up', () =>
    expect(withoutOurs({ metadata }, REQUEST_FIELD)).toEqual([
      managedFields[0],
      { manager: 'volume-controllers', fieldsV1: { 'f:metadata': { 'f:annotations': { '.': {} } } } },
    ]));
});

test('in random clusters, a claim ends at the size of its own set, within the limit, in one step', () => {
  const SIZES = ['1Gi', '1500M', '2Gi', '2048Mi', '3G', '1Ti'];
  const bytes = (text) => Number(parseQuantity(text).nanos / 10n ** 9n);
  let grown = 0;
  for (let seed = 0; seed < 2000; seed++) {
    const { pick, chance } = rngOf(seed);
    const plans = ['b', 'a-b', 'b-1', 'a-b-1'].map((name) => ({
      name,
      template: pick(['d', 'd-a']),
      sizes: [pick(SIZES), pick(SIZES)],
    }));
    const sets = plans.map(({ name, template, sizes }) =>
      set(name, { [template]: sizes[0] }, asking(`${template}=${sizes[1]}`)),
    );
    const [owner, size, limit] = [pick(plans), pick(SIZES), chance(0.5) ? pick(SIZES) : undefined];
    const name = `${owner.template}-${owner.name}-${pick([0, 1, 10])}`;
    const step = (request, order) => decide(order, claim(name, request, { app: owner.name }), [limited(limit)]).action;

    const end = step(size, sets)?.intent ?? size;
    const expected = Math.max(
      bytes(size),
      Math.min(Math.max(...owner.sizes.map(bytes)), limit ? bytes(limit) : Infinity),
    );
    expect([seed, bytes(end), step(end, sets)]).toEqual([seed, expected, undefined]);
    expect(step(size, sets.toReversed())?.intent ?? size).toBe(end);
    grown += Number(end !== size);
  }
  expect(grown).toBeGreaterThan(500);
});

describe('explain', () => {
  const refusal = (message) => ({
    metadata: { namespace: 'ns', name: 'e' },
    involvedObject: { uid: 'db' },
    type: 'Warning',
    reason: 'SetGrowthRefused',
    message,
  });
  const found = (changes, hidden) =>
    findingsOf(
      'pvc/data-db-0',
      { pods: [], claims: [own], statefulSets: [db], classes: [limited()], ...changes },
      hidden,
    )
      .filter(({ reason }) => /^Set|Sizes|Set$/.test(reason))
      .map(({ reason, severity }) => [reason, severity].filter(Boolean).join(' '));

  test.each([
    ['nothing has been tried', {}, ['SetGrowthPending']],
    ['only the template is larger', { statefulSets: [set('db', { data: '3Gi' })] }, ['SetGrowthPending info']],
    ['it has grown', { claims: [claim('data-db-0', '10Gi', DB)] }, []],
    [
      'a quota',
      { warnings: [refusal('claim data-db-0 cannot grow to 10Gi: patch: 403 exceeded')] },
      ['SetGrowthRefused'],
    ],
    [
      'an earlier size was refused',
      { warnings: [refusal('claim data-db-0 cannot grow to 1Ti: patch: 403 x')] },
      ['SetGrowthPending'],
    ],
    ['the limit', { classes: [limited('2Gi')] }, ['SetGrowthCapped']],
    ['a typo', { statefulSets: [set('db', { data: '2Gi' }, asking('data=big'))] }, ['InvalidClaimSizes']],
  ])('%s', (_, changes, expected) => expect(found(changes)).toEqual(expected));

  test('a class that may not be read is not called missing', () =>
    expect(found({ classes: [] }, ['classes'])).toEqual(['SetGrowthPending']));
});
