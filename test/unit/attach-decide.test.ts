import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { inheritedTimers } from '../../controllers/attach-detach/inherited.ts';
import { Memory } from '../../controllers/attach-detach/memory.ts';
import { Expectations } from '../../controllers/attach-detach/expectations.ts';
import { ApiError } from '../../pkg/kube/errors.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { virtualClock } from '../support/virtual-clock.ts';
import {
  ago,
  ATTACHED,
  ATTACHMENTS,
  classWith,
  decide,
  DISK,
  MOUNTED,
  nodeOf,
  NOW,
  PODS,
  STRANDED,
  summary,
  TIMEOUT_S,
  viewOf,
  wantedHere,
} from './attach-situations.ts';
import { decideVolumeOnNode } from '../../controllers/attach-detach/decide.ts';

const NEVER = { ...STRANDED, policy: 'never', declared: true };

test.each([
  ['no pod and no attachment', {}, 'settled'],
  ['a new pod', { pod: 'pending' }, 'attach'],
  ['a pod on a node that does not exist', { pod: 'pending', goneFor: 1 }, 'NodeMissing'],
  ['an attach under way', { pod: 'pending', attachment: 'attaching' }, 'Attaching'],
  ['a failed attach', { pod: 'pending', attachment: 'failed' }, 'AttachFailed'],
  ['a finished attach', { pod: 'pending', ...ATTACHED }, 'add'],
  ['an entry without an attachment', { listed: true }, 'remove'],
  ['an attachment that flipped', { ...MOUNTED, pod: 'running', attachment: 'attaching' }, 'remove Attaching'],
  ['an attachment deleted by hand', { ...MOUNTED, pod: 'running', attachment: 'detaching' }, 'remove Detaching'],
  ['a pod that returns to a failing detach', { pod: 'pending', attachment: 'stuck' }, 'DetachFailed'],
  ['a pod whose claim and volume are gone', { ...MOUNTED, pod: 'running', removed: ['claim', 'volume'] }, 'HeldByPod'],
  ['a finished pod, still mounted', { ...MOUNTED, pod: 'finished' }, 'WaitingForUnmount'],
  ['an unmounted disk', { ...ATTACHED, listed: true }, 'remove'],
  ['an unmounted and unlisted disk', ATTACHED, 'detach'],

  ['a second short of the timeout', { ...STRANDED, strandedFor: TIMEOUT_S - 1 }, 'NodeUnreachable'],
  ['the whole timeout', STRANDED, 'detach timeout'],
  ['an old clock on a Ready node', { ...STRANDED, ready: true }, 'WaitingForUnmount'],
  ['a recovery that no controller saw', { ...STRANDED, readyFor: 10 }, 'NodeUnreachable'],
  ['a Node made again since the clock started', { ...STRANDED, createdAgo: 10 }, 'NodeUnreachable'],
  ['a shorter policy', { ...STRANDED, strandedFor: 30, policy: '30s' }, 'detach timeout'],
  ...['1h', 'never', 'soon', '-1s', '', '30'].map((policy) => [
    `the policy "${policy}"`,
    { ...STRANDED, policy },
    'NodeUnreachable',
  ]),
  ['the policy "1M", which could be a month', { ...STRANDED, policy: '1M' }, 'NodeUnreachable'],
  ['the policy " 30S "', { ...STRANDED, strandedFor: 30, policy: ' 30S ' }, 'detach timeout'],
  ['a declaration spelt True', { ...STRANDED, policy: 'Never', declared: 'True' }, 'detach declared-safe'],
  [
    'a shorter policy that only the record knows',
    { ...STRANDED, strandedFor: 30, recordedPolicy: '1s', removed: ['class'] },
    'NodeUnreachable',
  ],
  ['a policy that was lifted', { ...STRANDED, recordedPolicy: 'never' }, 'detach timeout'],
  ["a deleted class's policy", { ...STRANDED, recordedPolicy: 'never', removed: ['class'] }, 'NodeUnreachable'],
  ['timeouts disabled', { ...STRANDED, policy: '1s', disabled: true }, 'NodeUnreachable'],
  ['a fenced node', { ...STRANDED, policy: 'never', fenced: true }, 'detach out-of-service'],
  ['a declaration', { ...STRANDED, policy: 'never', declared: true }, 'detach declared-safe'],
  ['a declaration from this outage', { ...NEVER, readyFor: 60, declaredAgo: 59 }, 'detach declared-safe'],
  ['a declaration from before it', { ...NEVER, readyFor: 60, declaredAgo: 61 }, 'NodeUnreachable'],
  [
    "one that only a kubelet's clock dates",
    { ...NEVER, status: 'False', readyFor: 60, declaredAgo: 9 },
    'NodeUnreachable',
  ],
  [
    'one that was accepted in another outage',
    { ...NEVER, readyFor: 60, record: { outage: ago(99) } },
    'NodeUnreachable',
  ],
  ['no setting, and an unknown driver', { ...STRANDED, timeout: 'by-driver' }, 'NodeUnreachable'],
  ["the same with a class's timeout", { ...STRANDED, timeout: 'by-driver', policy: '1m' }, 'detach timeout'],
  ['the same on a deleted Node', { ...STRANDED, timeout: 'by-driver', goneFor: 1 }, 'detach timeout'],
  ['a declaration on a Ready node', { ...MOUNTED, declared: true }, 'WaitingForUnmount'],
  ['a Terminating pod on a dead node', { ...STRANDED, listed: true, pod: 'terminating' }, 'PodOnDeadNode'],
  ['one with no running container', { ...STRANDED, pod: 'terminating, never reported' }, 'detach timeout'],
  ['one that a finalizer keeps after a force-delete', { ...STRANDED, pod: 'force-deleted' }, 'detach timeout'],
  ['a Terminating pod on a fenced node', { ...STRANDED, pod: 'terminating', fenced: true }, 'detach out-of-service'],
  ['a Node that went unseen', { ...ATTACHED, goneFor: 1 }, 'NodeUnreachable'],
  ['a Node that went with the disk unused', { ...ATTACHED, goneFor: 1, lastSeen: 'unused' }, 'detach'],
  ['a Node that went fenced', { ...ATTACHED, goneFor: 1, lastSeen: 'fenced' }, 'detach out-of-service'],

  ...Object.keys(ATTACHMENTS).map((attachment) => [
    `another node's attachment, ${attachment}`,
    wantedHere({ attachment, inUse: true }),
    'AttachedElsewhere',
  ]),
  ["someone else's attachment", wantedHere({ ...ATTACHED, foreign: true }), 'AttachedElsewhere'],
  [
    "someone else's attachment of a shared disk",
    { ...wantedHere({ ...ATTACHED, foreign: true }), shared: true },
    'attach',
  ],
  ['a free disk that a running pod elsewhere wants', wantedHere({ pod: 'running' }), 'AttachedElsewhere'],
])('%s', (_, situation, expected) => expect(summary(decide(viewOf(situation)))).toBe(expected));

test.each([
  [true, 'detach timeout'],
  [false, 'NodeUnreachable'],
])('a deleted class whose last value was seen (%s) or only inferred', (final, expected) => {
  const view = viewOf({ ...STRANDED, recordedPolicy: 'never', removed: ['class'] });
  view.classes.removeAndRemember('class', { last: projectStorageClass(classWith('1s')), at: NOW, final });
  expect(summary(decide(view))).toBe(expected);
});

test('a create with no answer keeps the disk from other nodes, even after its retry has come and gone', async () => {
  const clock = virtualClock({ start: NOW });
  const expectations = new Expectations(clock, () => undefined);
  const view = { ...viewOf({ pod: 'pending' }), expectations };
  const create = (send) => expectations.during('attach', 'b', [DISK], send);
  await expect(
    create(() => Promise.reject(new ApiError('timeout', { status: 504, uncertain: true }))),
  ).rejects.toThrow();
  await create(async () => undefined);
  expect([summary(decide(view)), summary(decide(view, 'b')), expectations.hasUncertainWrites]).toEqual([
    'AttachedElsewhere',
    'OutcomeUnknown',
    true,
  ]);
  clock.skip(20_000);
  expect(summary(decideVolumeOnNode(view, { node: 'b', disk: DISK }, clock.now()))).toBe('settle');
  expectations.settle('attach', { node: 'b', disk: DISK });
  expect([summary(decide(view)), expectations.hasUncertainWrites]).toEqual(['attach', false]);
});

describe('a running controller', () => {
  const volumeOnNode = { node: 'a', disk: DISK };
  function start(situation, settings) {
    const clock = virtualClock({ start: NOW });
    const memory = new Memory(clock);
    const view = { ...viewOf(situation), memory, ...settings };
    for (const { volumeOnNode, ...timers } of inheritedTimers(view, NOW)) memory.setTimers(volumeOnNode, timers);
    function next() {
      const decision = decideVolumeOnNode(view, volumeOnNode, clock.now());
      memory.setTimers(volumeOnNode, decision.timers);
      return decision;
    }
    return { clock, view, next };
  }

  test.each([
    ['goes on from the time that was watched', { watchedMs: 120_000 }, TIMEOUT_S - 120],
    ['watches the last minute itself', { watchedMs: 9e9 }, 60],
    ['counts no time that nobody watched', {}, TIMEOUT_S],
    ['counts none from an earlier outage', { watchedMs: 120_000, outage: ago(9999) }, TIMEOUT_S],
  ])('%s', (_, record, seconds) => {
    expect(start({ ...STRANDED, strandedFor: 300, readyFor: 900, record }).next().wait.until).toBe(
      NOW + seconds * 1000,
    );
  });

  test('stores what it has watched in five steps', () => {
    const { clock, next } = start({ ...STRANDED, strandedFor: undefined }, { keepsRecords: true });
    const stored = [];
    for (let decision = next(); decision.wait; decision = next()) {
      stored.push(decision.action.record.watchedMs);
      clock.skip(decision.wait.until - clock.now());
    }
    expect(stored).toEqual([undefined, 60_000, 120_000, 180_000, 240_000, 300_000]);
    expect(clock.now()).toBe(NOW + TIMEOUT_S * 1000);
  });

  test('stores none under the brake, so that its successor gives the nodes time to return', () => {
    const { clock, next } = start({ ...STRANDED, brake: { engaged: {} } }, { keepsRecords: true });
    next();
    clock.skip(TIMEOUT_S * 1000);
    expect(next().action.record.watchedMs).toBeUndefined();
  });

  test.each(['unused', 'fenced'])('does not believe that a Node went %s while another could mount', (lastSeen) =>
    expect(summary(start({ ...ATTACHED, goneFor: 1, lastSeen }).next())).toBe('NodeUnreachable'),
  );

  test.each([
    ['began before the Node went', { goneFor: 30 }, 'attach'],
    ['began under the leader that saw it go', { goneFor: 100, record: { detaching: true } }, 'attach'],
    ['began later, unseen', { goneFor: 100 }, 'AttachedElsewhere'],
  ])('past a detach that %s, a record of an unused disk gives: %s', (_, other, expected) => {
    const { clock, next } = start(wantedHere({ attachment: 'long stuck', lastSeen: 'unused', ...other }));
    clock.skip(15_000);
    expect(summary(next())).toBe(expected);
  });

  test.each([
    [undefined, 'detach out-of-service'],
    ['in-use', 'NodeUnreachable'],
  ])("that saw a fenced Node go as a standby, where the leader's record says %s: %s", (lastSeen, expected) => {
    const { view, next } = start({ ...ATTACHED, goneFor: 10, lastSeen });
    view.nodes.removeAndRemember('a', { last: nodeOf('a', { fenced: true }), at: NOW - 100_000, final: true });
    expect(summary(next())).toBe(expected);
  });

  test("watches a deleted Node's whole timeout before a second attachment", () => {
    const { next } = start(wantedHere({ attachment: 'long stuck', goneFor: 9999 }));
    expect(next().wait).toMatchObject({ reason: 'AttachedElsewhere', until: NOW + TIMEOUT_S * 1000 });
  });

  test("watches a node itself before it honours a failover's mark", () => {
    const marked = { ...STRANDED, readyFor: 60, pod: 'marked and deleted', failoverAfter: '30s' };
    const { clock, next } = start(marked);
    expect(summary(next())).toBe('NodeUnreachable');
    clock.skip(15_000);
    expect(summary(next())).toBe('detach failover');
  });

  test.each([3600, -3600])('waits the whole timeout, no more and no less, if the wall clock steps by %d s', (step) => {
    const { clock, next } = start({ ...STRANDED, strandedFor: undefined });
    next();
    clock.stepWall(step * 1000);
    clock.skip((TIMEOUT_S - 1) * 1000);
    expect(summary(next())).toBe('NodeUnreachable');
    clock.skip(1000);
    expect(summary(next())).toBe('detach timeout');
  });
});

describe('in any situation', () => {
  const maybe = (...values) => fc.constantFrom(undefined, ...values);
  const side = {
    pod: maybe(undefined, undefined, ...Object.keys(PODS)),
    attachment: maybe(undefined, 'attached', 'stuck', ...Object.keys(ATTACHMENTS)),
    ...Object.fromEntries(['ready', 'listed', 'inUse'].map((name) => [name, fc.boolean()])),
    ...Object.fromEntries(['fenced', 'declared'].map((name) => [name, maybe(false, false, true)])),
    strandedFor: maybe(0, 59, 60, 360, 9999),
    readyFor: maybe(0, 60, 9999),
    goneFor: maybe(undefined, undefined, undefined, 1, 60, 9999),
    lastSeen: maybe('in-use', 'unused', 'fenced'),
  };
  const situation = fc.record({
    ...side,
    other: fc.record(side),
    policy: maybe('1m', 'never', 'soon'),
    disabled: maybe(false, false, true),
    removed: fc.constantFrom([], [], [], ['volume'], ['claim'], ['volume', 'claim']),
  });
  const timeoutOf = ({ policy, disabled }) =>
    disabled ? Infinity : policy === undefined ? TIMEOUT_S : policy === '1m' ? 60 : Infinity;
  const isGone = ({ goneFor }) => goneFor !== undefined;
  const isDown = (it) => isGone(it) || !it.ready;
  const isFenced = (it) => (isGone(it) ? it.lastSeen === 'fenced' : it.fenced) || (it.declared && isDown(it));
  const decided = fc.sample(situation, { seed: 5, numRuns: 6000 }).map((it) => [it, decide(viewOf(it))]);

  /** The situations in which the decision is of this kind and the rule does not hold. Some must be of the kind. */
  function exceptions(isOfKind, rule) {
    const relevant = decided.flatMap(([it, decision]) => (isOfKind(decision) ? it : []));
    expect(relevant.length).toBeGreaterThan(20);
    return relevant.filter((it) => !rule(it)).slice(0, 1);
  }
  const detaches = ({ action }) => action?.kind === 'detach';

  test('only a disk that is attached is listed', () =>
    expect(
      exceptions(
        ({ entry }) => entry?.change === 'add',
        (it) => it.attachment === 'attached',
      ),
    ).toEqual([]));

  test('a listed disk is not detached', () =>
    expect(exceptions(detaches, (it) => isGone(it) || !it.listed)).toEqual([]));

  test('a disk that may be mounted is detached only from a fenced node, or after the whole timeout', () => {
    const isUnused = (it) => (isGone(it) ? it.lastSeen === 'unused' : !it.inUse);
    const waited = (it) => Math.min(it.strandedFor ?? 0, isGone(it) ? Infinity : (it.readyFor ?? Infinity));
    expect(
      exceptions(detaches, (it) => isUnused(it) || isFenced(it) || (isDown(it) && waited(it) >= timeoutOf(it))),
    ).toEqual([]);
  });

  test("a live pod's disk is not detached, whatever became of its claim and volume", () => {
    const isLive = (it) =>
      ['pending', 'running', 'marked'].includes(it.pod) ||
      (['terminating', 'marked and deleted'].includes(it.pod) && !(isDown(it) && isFenced(it)));
    expect(exceptions(detaches, (it) => !isLive(it))).toEqual([]);
  });

  test('a second attachment needs an overdue detach from a node that cannot be writing', () => {
    const cannotWrite = ({ other, ...it }) =>
      isFenced(other) ||
      (isGone(other) ? other.lastSeen === 'unused' || other.goneFor >= timeoutOf(it) : !other.inUse && !other.listed);
    const hasLapsed = (it) =>
      it.other.attachment.startsWith('long') ? cannotWrite(it) : it.other.attachment === 'stuck' && isFenced(it.other);
    expect(
      exceptions(
        ({ action }) => action?.kind === 'attach',
        (it) => !it.other.attachment || hasLapsed(it),
      ),
    ).toEqual([]);
  });
});
