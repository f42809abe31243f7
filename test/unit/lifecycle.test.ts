import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { mayWrite, next } from '../../pkg/runtime/lifecycle.ts';

const LAPSE = { reason: 'InterlockNotInForce', why: 'the policy is gone' };
const RIVAL = { reason: 'TwoWriters', why: 'a rival wrote' };
const CALM = { isDone: false, isStopping: false, obstacle: undefined, lease: 'held', fitness: 'fit' };
const [isDone, isStopping] = [true, true];

const TABLE = [
  ['starting', {}, 'starting'],
  ['starting', { isDone }, 'standby'],
  ['starting', { isDone, obstacle: LAPSE }, 'blocked'],
  ['starting', { isStopping }, 'stopped'],
  ['blocked', { isDone, obstacle: LAPSE, lease: 'available' }, 'blocked'],
  ['blocked', {}, 'standby'],
  ['blocked', { isStopping, obstacle: RIVAL }, 'stopped'],
  ['standby', { lease: 'unavailable' }, 'standby'],
  ['standby', { lease: 'available', fitness: 'shaky' }, 'standby'],
  ['standby', { lease: 'not needed', fitness: 'unfit' }, 'standby'],
  ['standby', { lease: 'available' }, 'acquiring'],
  ['standby', { lease: 'not needed' }, 'acquiring'],
  ['standby', { lease: 'available', obstacle: RIVAL }, 'blocked'],
  ['standby', { lease: 'available', isStopping }, 'stopped'],
  ['acquiring', { isStopping }, 'acquiring'],
  ['acquiring', { isDone }, 'catching-up'],
  ['acquiring', { isDone, isStopping }, 'catching-up'],
  ['acquiring', { isDone, lease: 'unavailable' }, 'standby'],
  ['catching-up', {}, 'catching-up'],
  ['catching-up', { isDone }, 'writing'],
  ['catching-up', { isDone, obstacle: LAPSE }, 'draining'],
  ['catching-up', { isDone, lease: 'unavailable' }, 'draining'],
  ['writing', { fitness: 'shaky' }, 'writing'],
  ['writing', { lease: 'not needed' }, 'writing'],
  ['writing', { fitness: 'unfit' }, 'draining'],
  ['writing', { lease: 'available' }, 'draining'],
  ['writing', { obstacle: LAPSE }, 'draining'],
  ['writing', { isStopping }, 'draining'],
  ['draining', {}, 'draining'],
  ['draining', { isDone, obstacle: LAPSE }, 'releasing'],
  ['draining', { isDone, obstacle: RIVAL }, 'stood-down'],
  ['draining', { isDone, obstacle: RIVAL, lease: 'not needed' }, 'releasing'],
  ['stood-down', { isDone, obstacle: RIVAL }, 'stood-down'],
  ['stood-down', {}, 'releasing'],
  ['stood-down', { obstacle: RIVAL, lease: 'unavailable' }, 'releasing'],
  ['stood-down', { obstacle: RIVAL, isStopping }, 'releasing'],
  ['releasing', { isStopping }, 'releasing'],
  ['releasing', { isDone }, 'standby'],
  ['releasing', { isDone, obstacle: RIVAL }, 'blocked'],
  ['releasing', { isDone, isStopping }, 'stopped'],
  ['stopped', { isDone, lease: 'available' }, 'stopped'],
];

test.each(TABLE)('%s, given %j, becomes %s', (name, conditions, expected) =>
  expect(next({ name }, { ...CALM, ...conditions }).name).toBe(expected),
);

const VALUES = {
  from: [...new Set(TABLE.map(([name]) => name))],
  isDone: [false, true],
  isStopping: [false, true],
  obstacle: [undefined, LAPSE, RIVAL],
  lease: ['held', 'available', 'unavailable', 'not needed'],
  fitness: ['fit', 'shaky', 'unfit'],
};
const EVERY_CASE = Object.entries(VALUES)
  .reduce((cases, [key, values]) => cases.flatMap((it) => values.map((value) => ({ ...it, [key]: value }))), [{}])
  .map((it) => ({ ...it, to: next({ name: it.from }, it).name }));

test('no controller is writing beside an obstacle, without its Lease, or while it stops', () => {
  const isUnsafe = (it) => it.obstacle || it.isStopping || it.lease.endsWith('available') || it.fitness === 'unfit';
  expect(EVERY_CASE.filter((it) => it.to === 'writing' && isUnsafe(it))).toEqual([]);
  expect(VALUES.from.filter((name) => mayWrite({ name }))).toEqual(['writing', 'draining']);
});

test('the diagram in architecture.md has every transition, and no other', () => {
  const text = readFileSync(new URL('../../docs/architecture.md', import.meta.url), 'utf8');
  const [diagram] = /stateDiagram[^`]+/.exec(text);
  const drawn = [...diagram.matchAll(/(\w+) --> (\w+)/g)].map(([, from, to]) => `${from} ${to}`.replaceAll('_', '-'));
  const real = EVERY_CASE.filter(({ from, to }) => from !== to).map(({ from, to }) => `${from} ${to}`);
  expect(new Set(drawn)).toEqual(new Set(real));
});
