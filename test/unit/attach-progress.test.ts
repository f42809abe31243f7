import { describe, expect, test } from '@jest/globals';
import { decideVolumeOnNode } from '../../controllers/attach-detach/decide.ts';
import { Memory } from '../../controllers/attach-detach/memory.ts';
import { brakeOf, failoverRule, forceDetachRule } from '../../pkg/model/brake.ts';
import { mayHaveBeenReady } from '../../pkg/model/node.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';
import { virtualClock } from '../support/virtual-clock.ts';
import { range } from '../support/wait.ts';
import {
  ATTACHED,
  decide,
  DISK,
  nodeOf,
  NOW,
  STRANDED,
  summary,
  TIMEOUT_S,
  viewOf,
  wantedHere,
} from './attach-situations.ts';

const ENGAGED = { engaged: { down: 3, total: 4 } };
const [WAITS, MOVES] = ['AttachedElsewhere', 'attach'];

describe('a second attachment, beside', () => {
  test.each([
    ['a failing detach from a fenced node', { attachment: 'stuck', fenced: true }, MOVES],
    ['a young detach from a fenced node', { attachment: 'detaching', fenced: true }, WAITS],
    ['an unanswered detach from a fenced node', { attachment: 'long detaching', fenced: true, inUse: true }, MOVES],
    ["a fencer's finalizer", { attachment: 'held by a fencer', fenced: true }, WAITS],
    ['a young detach after a clean unmount', { attachment: 'stuck' }, WAITS],
    ['an old detach after a clean unmount', { attachment: 'long stuck' }, MOVES],
    ['one whose node still lists it', { attachment: 'long stuck', listed: true }, WAITS],
    ['one whose node has an older pod, which cannot attach', { attachment: 'long stuck', pod: 'running' }, MOVES],
    ['a NotReady node that may be writing', { ...STRANDED, attachment: 'long stuck' }, WAITS],
    ['the same, declared safe', { ...STRANDED, attachment: 'long detaching', declared: true }, MOVES],
    ['a Node that went with the disk unused', { attachment: 'long stuck', goneFor: 1, lastSeen: 'unused' }, MOVES],
    ['a Node just deleted', { attachment: 'long stuck', goneFor: TIMEOUT_S - 1 }, WAITS],
    ['a Node long deleted', { attachment: 'long stuck', goneFor: TIMEOUT_S }, MOVES],
    ['a deleted pod on a dead node with no attachment', { ready: false, pod: 'terminating', inUse: true }, MOVES],
  ])('%s', (_, other, expected) => expect(summary(decide(viewOf(wantedHere(other))))).toBe(expected));

  test('a listing that may still land', () => {
    const expectations = {
      until: (kind, { node }) => (kind === 'report' && node === 'b' ? NOW + 1 : undefined),
      nodes: () => [],
    };
    expect(summary(decide({ ...viewOf(wantedHere({ attachment: 'long stuck' })), expectations }))).toBe(WAITS);
  });
});

test.each([
  ['a Ready node', {}, 'attach'],
  ['a NotReady node', { ready: false }, 'settled'],
  ['a node that has come back after a failover', { pod: 'marked and deleted' }, 'settled'],
])('a Terminating pod with no attachment on %s', (_, situation, expected) =>
  expect(summary(decide(viewOf({ pod: 'terminating', ...situation })))).toBe(expected),
);

test.each([
  ['is revoked on a Ready node that may use the disk', { attachment: 'stuck', inUse: true }, true],
  ['stays once the disk is unmounted and being detached', { attachment: 'stuck' }, false],
])('safe-to-detach %s', (_, situation, revokes) => {
  const { action } = decide({ ...viewOf({ ...situation, declared: true }), keepsRecords: true });
  expect(action?.kind === 'revoke').toBe(revokes);
});

test('an attachment is not deleted while a listing of it may still land', () => {
  const expectations = { until: (kind) => (kind === 'report' ? NOW + 1 : undefined) };
  expect(summary(decide({ ...viewOf(ATTACHED), expectations }))).toBe('OutcomeUnknown');
});

describe('a disk that its node reports in use', () => {
  const here = { node: 'a', disk: DISK };
  const DEAD = { attachment: 'failed', inUse: true, ready: false };

  /** The attach is asked for in the first situation, the Node then goes through `states`, and dies. */
  function after(first, states, isWatched = true) {
    const memory = new Memory(virtualClock({ start: NOW }));
    const change = (from, to, watched) =>
      memory.neverListed.nodeChanged(viewOf(to), 'a', nodeOf('a', from), nodeOf('a', to), watched);
    if (first.earlier) change(first.earlier, first, true);
    memory.neverListed.begin(viewOf(first), here);
    [first, ...states].forEach((state, index) => change(state, states[index] ?? DEAD, isWatched));
    return summary(decideVolumeOnNode({ ...viewOf(DEAD), memory }, here, NOW));
  }

  test('is detached at once if it was never listed', () => expect(after({}, [{ inUse: true }])).toBe('detach'));
  test.each([
    ['it was listed for a moment', () => after({}, [{ listed: true }])],
    ['the watch had a gap', () => after({}, [], false)],
    ['a pod was already running there', () => after({ pod: 'running' }, [])],
    ['an earlier mount never ended', () => after({ inUse: true, earlier: { listed: true, inUse: true } }, [])],
  ])('waits for the timeout if %s', (_, outcome) => expect(outcome()).toBe('NodeUnreachable'));
});

describe("a failover's mark", () => {
  const DUE = { ...ATTACHED, inUse: true, ready: false, readyFor: 60, pod: 'marked and deleted', failoverAfter: '30s' };
  test.each([
    ['forces the detach', {}, 'detach failover'],
    ['does so under the brake, since the failover has begun', { brake: ENGAGED }, 'detach failover'],
    ['does nothing until the pod is deleted', { pod: 'marked', listed: true }, 'settled'],
    ['does nothing once the node is Ready', { ready: true, listed: true }, 'settled'],
    ...Object.entries({
      'from an earlier outage': { readyFor: 10 },
      'if the class sets no delay': { failoverAfter: undefined },
      'if the policy is never': { policy: 'never' },
      'if timeouts are disabled': { disabled: true },
      'if no attacher would call the driver': { neverUnpublished: true },
      'if failover is off': { failsOver: false },
    }).map(([when, change]) => [`does nothing ${when}`, { ...change, listed: true }, 'PodOnDeadNode']),
  ])('%s', (_, change, expected) => expect(summary(decide(viewOf({ ...DUE, ...change })))).toBe(expected));
});

describe('the brake', () => {
  test.each([
    [2, 2, 0.55, false],
    [3, 5, 0.55, true],
    [3, 6, 0.55, false],
    [11, 20, 0.55, true],
    [3, 30, 0.1, true],
    [9, 9, 'off', false],
  ])('with %d of %d nodes down and a threshold of %s', (down, total, threshold, expected) => {
    const nodes = range(total).map((index) => nodeOf(`n${index}`, { ready: index >= down }));
    expect(brakeOf(nodes, forceDetachRule(threshold)).engaged !== undefined).toBe(expected);
  });

  test('leaves out nodes that are fenced', () => {
    const nodes = range(6).map((index) => nodeOf(`n${index}`, { ready: index >= 4, fenced: index < 3 }));
    expect(brakeOf(nodes, forceDetachRule(0.55))).toEqual({});
  });

  test.each([
    [1, 2, false],
    [2, 2, true],
  ])('holds a failover with %d of %d nodes down: %s', (down, total, expected) =>
    expect(failoverRule(0.55)({ down, total })).toBe(expected),
  );

  test.each([
    ['holds a timeout', { ...STRANDED, brake: ENGAGED }, 'TooManyNodesDown'],
    ['is not blamed for a policy of never', { ...STRANDED, brake: ENGAGED, policy: 'never' }, 'NodeUnreachable'],
    ['lets the taint work', { ...STRANDED, brake: ENGAGED, fenced: true }, 'detach out-of-service'],
    [
      "holds a deleted Node's timeout",
      { ...wantedHere({ attachment: 'long stuck', goneFor: 9999 }), brake: ENGAGED },
      WAITS,
    ],
    [
      'gives the last nodes a minute to return',
      { ...STRANDED, brake: { releasedAt: NOW - 59_000 } },
      'NodeUnreachable',
    ],
    ['and no longer', { ...STRANDED, brake: { releasedAt: NOW - 60_000 } }, 'detach timeout'],
    ['or a shorter timeout', { ...STRANDED, policy: '5s', brake: { releasedAt: NOW - 5000 } }, 'detach timeout'],
  ])('%s', (_, situation, expected) => expect(summary(decide(viewOf(situation)))).toBe(expected));
});

test.each([
  [false, false],
  [true, true],
])(
  'a new transition time of a NotReady node, with versions skipped: %s, may hide a recovery: %s',
  (skipped, expected) => {
    const [before, after] = [60, 1].map((readyFor) => nodeOf('a', { ready: false, readyFor }));
    expect(mayHaveBeenReady(before, after, skipped)).toBe(expected);
  },
);

test('callers share a live read that has yet to begin, and never one that is under way or has failed', async () => {
  const reads = new SharedReads();
  let sent = 0;
  let late;
  const read = (name) => reads.read(name, async () => ++sent);
  const first = reads.read('a', async () => {
    late = [read('a'), read('a')];
    throw new Error('down');
  });
  await expect(first).rejects.toThrow('down');
  expect(await Promise.all(late)).toEqual([1, 1]);
  expect(await Promise.all([read('a'), read('a'), read('b')])).toEqual([2, 2, 3]);
});
