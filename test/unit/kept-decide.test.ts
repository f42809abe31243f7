import { expect, test } from '@jest/globals';
import { decideClaim } from '../../controllers/pv-binder/decide-claim.ts';
import { keptVolume } from '../../controllers/pv-binder/decide-kept.ts';
import { decideVolume } from '../../controllers/pv-binder/decide-volume.ts';
import { FreeVolumes } from '../../controllers/pv-binder/match.ts';
import { rngOf } from '../parity/rng.ts';
import { refTo, storesOf, wire } from '../support/objects.ts';
import { range } from '../support/wait.ts';

const [FOR, KEPT, SINCE, UNTIL] = ['keep-deleted-for', 'kept', 'kept-since', 'kept-until'].map(
  (name) => `volume-controllers/${name}`,
);
const NOW = Date.UTC(2030, 0, 1);
const HOUR = 3_600_000;
const at = (hours) => new Date(NOW + hours * HOUR).toISOString().replace('.000', '');
const GONE = Symbol('no class');

const record = (keepFor, since, until, kept = 'uid-v/uid-c') => ({
  [FOR]: keepFor,
  [KEPT]: kept,
  [SINCE]: at(since),
  ...(until !== undefined && { [UNTIL]: typeof until === 'number' ? at(until) : until }),
});
const claimOf = (uid, volumeName) => wire.claim('c', { metadata: { uid }, storageClassName: 'k', volumeName });

function viewOf({ keepFor, annotations, claim, volume = {}, deleted, leadingSince = -100, restoredAt, keeping }) {
  const stores = storesOf({
    classes: keepFor === GONE ? [] : [wire.storageClass('k', { metadata: { annotations: { [FOR]: keepFor } } })],
    claims: claim ? [claim] : [],
    volumes: [
      wire.volume('v', {
        metadata: { annotations, deletionTimestamp: deleted && at(0) },
        storageClassName: 'k',
        persistentVolumeReclaimPolicy: 'Delete',
        claimRef: refTo('c'),
        status: { phase: 'Bound' },
        ...volume,
      }),
    ],
  });
  const times = { leadingSince: NOW + leadingSince * HOUR, restoredAt: NOW + (restoredAt ?? -Infinity) * HOUR };
  return {
    ...stores,
    dynamicProvisioning: true,
    freeMatch: (wanting) => new FreeVolumes(stores.volumes.values()).best(wanting),
    keeping: { serverTime: () => NOW, times: () => times, ...keeping },
  };
}

/** A write of our annotations is shown as what it stores. */
const outcomeOf = ({ action, wait }) => action?.record ?? action?.kind ?? wait?.reason ?? 'settled';
const SECOND = 1 / 3600;
const begun = (keepFor, hours) => record(keepFor, SECOND, hours && hours + SECOND);
const waiting = { keepFor: '72h', annotations: record('72h', -10, 62) };
const over = { keepFor: '72h', annotations: record('72h', -80, -8) };
const putOff = { keepFor: '72h', annotations: record('72h', -80, 500) };
const unreadable = record('3d', -10);
const own = claimOf('uid-c', 'v');
const policy = (persistentVolumeReclaimPolicy) => ({ volume: { persistentVolumeReclaimPolicy } });
const inStatus = (json) => ({ volume: { status: { phase: 'Bound', message: `volume-controllers: ${json}` } } });

test.each([
  ['the class does not ask', {}, 'release'],
  ['the class says 0s', { keepFor: '0s' }, 'release'],
  ['the claim exists', { keepFor: '72h', claim: own }, { [FOR]: '72h' }],
  ['the copy is current', { keepFor: '72h', claim: own, annotations: { [FOR]: '72h' } }, 'settled'],
  ['the class no longer asks', { claim: own, annotations: { [FOR]: '72h' } }, {}],
  ['the class has gone before the claim', { keepFor: GONE, claim: own, annotations: { [FOR]: '72h' } }, 'settled'],
  ['it is still being bound', { keepFor: '72h', claim: own, volume: { status: { phase: 'Pending' } } }, 'settled'],
  ['the claim has gone', { keepFor: '72h' }, begun('72h', 72)],
  ['the class has gone too', { keepFor: GONE, annotations: { [FOR]: '72h' } }, begun('72h', 72)],
  ['the class has come back without the annotation', { annotations: { [FOR]: '72h' } }, begun('72h', 72)],
  ['the policy is Recycle', { keepFor: '72h', ...policy('Recycle') }, begun('72h', 72)],
  ['the policy is Retain', { keepFor: '72h', ...policy('Retain') }, 'release'],
  ['it was Released before', { keepFor: '72h', volume: { status: { phase: 'Released' } } }, 'ExternalDeletion'],
  ['the wait runs', waiting, 'KeptAfterDeletion'],
  ['a new claim has the name', { ...waiting, claim: claimOf('new') }, 'KeptAfterDeletion'],
  ['a new claim names the volume', { ...waiting, claim: claimOf('new', 'v') }, 'KeptAfterDeletion'],
  ['the wait is over', over, 'release'],
  ['it is over, and a restored claim names it', { ...over, claim: claimOf('new', 'v') }, 'HeldForRestoredClaim'],
  ['the volume is deleted', { ...waiting, deleted: true }, 'release'],
  ['it is deleted while a claim names it', { ...waiting, deleted: true, claim: claimOf('new', 'v') }, 'release'],
  ['Retain is set', { ...waiting, ...policy('Retain') }, { [FOR]: '72h' }],
  ['the class grants more', { ...waiting, keepFor: '100h' }, record('100h', -10, 90)],
  ['the class grants less than has passed', { ...waiting, keepFor: '1h' }, record('1h', -10, -9)],
  ['the class now says 0s', { ...waiting, keepFor: '0s' }, { [FOR]: '0s' }],
  ['the annotation is removed meanwhile', { ...waiting, keepFor: undefined }, 'KeptAfterDeletion'],
  ['someone has put the deadline off', { ...over, annotations: record('72h', -80, 5) }, 'KeptAfterDeletion'],
  ['someone has brought it forward', { ...waiting, annotations: record('72h', -10, -1) }, waiting.annotations],
  ['someone has put it off for ever', { ...over, annotations: record('72h', -80, 'never') }, 'KeptAfterDeletion'],
  ['the deadline is garbled', { ...over, annotations: record('72h', -80, '30d') }, record('72h', -80, 'never')],
  ['it was put off, and the class changes', { ...putOff, keepFor: '75h' }, record('75h', -80, 500)],
  ['it was put off, and etcd is restored', { ...putOff, restoredAt: -1 }, record('72h', SECOND, 500)],
  [
    'it was put off for an earlier claim',
    { ...over, annotations: record('72h', -80, 500, 'uid-v/x') },
    begun('72h', 72),
  ],
  ['the copy gets an unreadable value', { keepFor: GONE, annotations: record('3d', -10, 62) }, unreadable],
  ['the start is garbled', { ...over, annotations: { ...over.annotations, [SINCE]: 'x' } }, begun('72h', 72)],
  ["the times are an earlier claim's", { ...over, annotations: record('72h', -80, -8, 'uid-v/x') }, begun('72h', 72)],
  ['they came with a backup', { ...over, annotations: record('72h', -80, -8, 'x/uid-c') }, begun('72h', 72)],
  [
    'it was brought back',
    { ...waiting, claim: claimOf('new', 'v'), volume: { claimRef: refTo('c', 'new') } },
    { [FOR]: '72h' },
  ],
  ...['never', '3d', '-5s', '', '1M', '72'].map((value) => [
    `the value is "${value}"`,
    { keepFor: value },
    begun(value),
  ]),
  ['an unreadable value is fixed', { keepFor: '72h', annotations: unreadable }, waiting.annotations],
  ['it is fixed on the copy', { keepFor: GONE, annotations: { ...unreadable, [FOR]: '72h' } }, waiting.annotations],
  ['it is removed', { annotations: unreadable }, {}],
  ['the deadline passed while nobody led', { ...over, leadingSince: 0 }, record('72h', -80, 1 + SECOND)],
  ['a new leader comes before the deadline', { ...waiting, leadingSince: 0 }, 'KeptAfterDeletion'],
  ['etcd was restored', { ...waiting, restoredAt: -1 }, begun('72h', 72)],
  ['etcd was restored before the wait', { ...waiting, restoredAt: -11 }, 'KeptAfterDeletion'],
  [
    'the record is in the status',
    { keepFor: GONE, ...inStatus(JSON.stringify(waiting.annotations)) },
    'KeptAfterDeletion',
  ],
  ['that outranks the annotations', { ...over, ...inStatus(JSON.stringify(waiting.annotations)) }, 'KeptAfterDeletion'],
  ['it is garbled there', { keepFor: '72h', ...inStatus('{"') }, begun('72h', 72)],
])('keeping: %s', (_name, situation, expected) => {
  expect(outcomeOf(decideVolume(viewOf(situation), 'v', NOW))).toEqual(expected);
});

test.each([-500, 500])("a clock that is off by %d hours neither moves the deadline nor the timer's length", (hours) => {
  const now = NOW + hours * HOUR;
  expect(decideVolume(viewOf(waiting), 'v', now).wait).toMatchObject({ until: now + 62 * HOUR });
  expect(keptVolume(viewOf(waiting), viewOf(waiting).volumes.get('v'), now)).toMatchObject({ until: NOW + 62 * HOUR });
  expect(outcomeOf(decideVolume(viewOf(over), 'v', now))).toBe('release');
});

test('an unreadable value warns, and a readable one informs', () => {
  const eventsOf = (situation) => decideVolume(viewOf(situation), 'v', NOW).events;
  expect(eventsOf({ keepFor: '3d', annotations: unreadable })).toMatchObject([{ type: 'Warning' }]);
  expect(eventsOf(waiting)).toMatchObject([{ type: 'Normal', message: expect.stringContaining(at(62)) }]);
});

test('over 500 histories, a volume is released neither early nor late, and no claim gets it by itself', () => {
  let [releases, rescues] = [0, 0];
  for (const seed of range(500)) {
    const rng = rngOf(seed);
    const hours = rng.pick([2, 10, 72]);
    const s = { keepFor: `${hours}h`, annotations: {}, claim: own, uid: 'uid-c', time: 0, leadingSince: 0, skew: 0 };
    // The judge's own account: when the claim went, and the latest moment at which a binder may have begun to count.
    let [goneAt, countsFrom, isDown, isReleased] = [undefined, undefined, false, false];
    const rival = () => claimOf(`rival-${s.time}`);
    const changes = [
      [6, () => (s.time += rng.pick([0.5, 1, hours / 2, hours]))],
      [3, () => goneAt === undefined && ([s.claim, goneAt] = [undefined, s.time])],
      [1, () => goneAt !== undefined && (s.claim = rng.pick([undefined, rival()]))],
      [1, () => (s.keepFor = rng.pick([GONE, `${hours}h`]))],
      [1, () => (isDown = true)],
      [2, () => isDown && ([isDown, s.leadingSince, s.skew] = [false, s.time, rng.pick([-99, 0, 99])])],
      [
        0.3,
        () =>
          !isDown &&
          (([s.restoredAt, s.leadingSince, countsFrom] = [s.time + 2 * SECOND, s.time, undefined]), (s.time += 1)),
      ],
      [
        1,
        () => {
          if (goneAt === undefined) return;
          s.uid = `again-${++rescues}`;
          [s.claim, goneAt, countsFrom] = [claimOf(s.uid, 'v'), undefined, undefined];
        },
      ],
    ];
    for (let step = 0; step < 40 && !isReleased; step++) {
      if (step) rng.weighted(changes)();
      if (isDown) continue;
      if (goneAt !== undefined) countsFrom ??= s.time;
      for (let turn = 0; ; turn++) {
        expect(turn).toBeLessThan(3);
        const serverTime = () => NOW + s.time * HOUR;
        const view = viewOf({ ...s, volume: { claimRef: refTo('c', s.uid) }, keeping: { serverTime } });
        if (goneAt !== undefined) expect(decideClaim(view, 'ns/c').action?.volume).toBeUndefined();
        const { action } = decideVolume(view, 'v', serverTime() + s.skew * HOUR);
        isReleased = action?.kind === 'release';
        if (!action?.record) break;
        s.annotations = action.record;
      }
      const latest = Math.max(countsFrom + hours, s.leadingSince + Math.min(hours / 10, 1)) + 3 * SECOND;
      const isEarly = isReleased && !(s.time >= Math.max(goneAt, s.restoredAt ?? 0) + hours);
      expect({ seed, isEarly, isLate: !isReleased && s.time > latest + 1 }).toEqual({
        seed,
        isEarly: false,
        isLate: false,
      });
      releases += Number(isReleased);
    }
  }
  expect(Math.min(releases, rescues)).toBeGreaterThan(100);
});
