// The memory and the decision together, against a model of a kubelet and a resizer, on a virtual clock.
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { recordAnnotation, traitsOfDriver, withGrowth } from '../../controllers/autogrow/decide-record.ts';
import { decideGrowth } from '../../controllers/autogrow/decide.ts';
import { Memory } from '../../controllers/autogrow/memory.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { toBytes } from '../../pkg/model/quantity.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { Track } from '../../pkg/usage/track.ts';
import { COOLDOWN, GIB, LIMIT } from '../support/kubelet-stats.ts';
import { virtualClock } from '../support/virtual-clock.ts';

const [TICK, MINUTE, HOUR] = [10_000, 60_000, 3_600_000];
const KEY = 'ns/data';
const claimOf = (request, capacity, annotations, status) =>
  projectClaim({
    metadata: { namespace: 'ns', name: 'data', uid: 'u', annotations },
    spec: { storageClassName: 'c', accessModes: ['ReadWriteOnce'], resources: { requests: { storage: request } } },
    status: { phase: 'Bound', capacity: { storage: capacity }, ...status },
  });

/** Follows a claim of 100Gi, and returns when it was grown and whether it was ever full. */
function simulate({ hours = 2, used = 10, perMinute = 0, cooldown = '10m', driver, ...world }) {
  const { skewMs = 0, periodTicks = 6, resizeTicks = 6, restartTicks = Infinity, isScraped = false } = world;
  const clock = virtualClock();
  const annotations = { [LIMIT]: '1Pi', [COOLDOWN]: cooldown };
  const storageClass = projectStorageClass({ metadata: { name: 'c', annotations }, allowVolumeExpansion: true });
  const result = { growths: [], wasFull: false };
  let [size, usedBytes] = [100 * GIB, used * GIB];
  let claim = claimOf(size, size);
  let memory, measured, resizeEnds;
  function change(next) {
    memory.follow(next, claim);
    claim = next;
  }

  for (let tick = 0; tick < (hours * HOUR) / TICK; tick++, clock.skip(TICK)) {
    if (tick % restartTicks === 0) (memory = new Memory(clock, MINUTE)).follow(claim);
    usedBytes = Math.min(0.97 * size, usedBytes + (perMinute * GIB * TICK) / MINUTE);
    result.wasFull ||= usedBytes === 0.97 * size;
    const requested = Number(toBytes(claim.request));
    // In the middle of a growth the kubelet sees the new capacity with the old free space.
    if (tick % periodTicks === 0)
      measured = {
        measuredAt: clock.now() + skewMs,
        capacityBytes: 0.97 * requested,
        availableBytes: 0.97 * size - usedBytes,
      };
    clock.skip(1);
    if (tick === resizeEnds) change(claimOf((size = requested), size, claim.annotations));
    clock.skip(1);
    if (tick % (MINUTE / TICK) === 0) {
      const usage = isScraped ? { ...measured, measuredAt: clock.now() } : measured;
      const at = clock.monotonic();
      memory.measured(KEY, 'a', { usage, isScraped, askedAt: at, receivedAt: at, now: clock.now() });
    }
    const observed = memory.observed(KEY, claim, () => undefined);
    const situation = { ...observed, claim, storageClass, driver: traitsOfDriver(driver) ?? {}, leadMs: 6 * MINUTE };
    const { action } = decideGrowth(situation, clock.now());
    if (action?.kind !== 'grow') continue;
    const record = withGrowth(action.record, size, Number(toBytes(action.size)), action.usage, clock.now());
    change(claimOf(action.size.text, size, recordAnnotation(record)));
    memory.grown(KEY, record);
    result.growths.push(clock.now());
    resizeEnds = tick + resizeTicks;
  }
  return result;
}

const WORLD = {
  skewMs: fc.constantFrom(0, 30_000, -30_000, HOUR, -HOUR),
  periodTicks: fc.integer({ min: 6, max: 12 }),
  resizeTicks: fc.integer({ min: 1, max: 15 }),
  isScraped: fc.boolean(),
};
const RESTARTS = { restartTicks: fc.oneof(fc.constant(Infinity), fc.integer({ min: 40, max: 400 })) };
const holds = (inputs, check, numRuns = 40) => fc.assert(fc.property(fc.record(inputs), check), { seed: 7, numRuns });
const gaps = (times, apart) => times.slice(apart).map((time, index) => time - times[index]);

test('a still volume is grown once, although it has no cooldown and the kubelet measures in mid-growth', () => {
  holds({ ...WORLD, ...RESTARTS }, (world) => {
    expect(simulate({ ...world, hours: 1, used: 85, cooldown: '0s' }).growths).toHaveLength(1);
  });
});

test.each([
  ['the old filesystem', 100, {}, false],
  ['the middle of that growth', 200, { allocatedResources: { storage: '200Gi' } }, false],
  ['a claim that never grew', 200, {}, true],
])('figures of %s, from before a claim of 200Gi opted in', (_what, size, status, areBelieved) => {
  const clock = virtualClock();
  const claim = claimOf('200Gi', '200Gi', {}, status);
  const memory = new Memory(clock, MINUTE);
  memory.follow(claim);
  function hasSampleAfter(measuredAt) {
    const [usage, at] = [{ measuredAt, capacityBytes: 0.97 * size * GIB, availableBytes: GIB }, clock.monotonic()];
    memory.measured(KEY, 'a', { usage, askedAt: at, receivedAt: at, now: clock.now() });
    return memory.observed(KEY, claim, () => undefined).sample !== undefined;
  }
  expect(hasSampleAfter(clock.now() - MINUTE)).toBe(areBelieved);
  clock.skip(MINUTE);
  expect(hasSampleAfter(clock.now())).toBe(true);
});

test('a steady writer never fills a volume that gives it a quarter of an hour', () => {
  holds(
    { ...WORLD, perMinute: fc.integer({ min: 1, max: 6 }), cooldown: fc.constantFrom('1m', '10m', '1h') },
    (world) => {
      expect(simulate({ ...world, used: 5 }).wasFull).toBe(false);
    },
  );
});

test('the cooldown and the budget hold across restarts', () => {
  const check = (world) => {
    const { growths } = simulate({ ...world, hours: 30, driver: 'ebs.csi.aws.com' });
    expect(growths.length).toBeGreaterThan(1);
    expect(Math.min(...gaps(growths, 1))).toBeGreaterThanOrEqual(10 * MINUTE);
    expect(Math.min(...gaps(growths, 4))).toBeGreaterThanOrEqual(24 * HOUR);
  };
  holds({ ...WORLD, ...RESTARTS, perMinute: fc.integer({ min: 1, max: 6 }) }, check, 3);
});

test("EBS's four changes last a steady writer the whole day", () => {
  const check = (world) => expect(simulate({ ...world, hours: 30, driver: 'ebs.csi.aws.com' }).wasFull).toBe(false);
  holds({ ...WORLD, perMinute: fc.integer({ min: 1, max: 5 }) }, check, 3);
});

/** The rate a minute, after one measurement a minute of these amounts. */
function rateAfter(amounts) {
  const reading = (used, minute) => {
    const at = minute * MINUTE;
    return {
      usage: { measuredAt: at, capacityBytes: 1000, availableBytes: 1000 - used },
      askedAt: at,
      receivedAt: at,
      now: at,
    };
  };
  const track = new Track('a', reading(amounts[0], 0));
  amounts.forEach((used, minute) => track.add(reading(used, minute)));
  return Math.round(track.sample(amounts.length * MINUTE, MINUTE).bytesPerMs * MINUTE);
}

test.each([
  ['steady', [0, 10, 20, 30], 10],
  ['too few measurements', [0, 10, 20], 0],
  ['one large file', [0, 1, 2, 500, 501], 1],
  ['two', [0, 0, 300, 300, 600], 0],
  ['every other minute', [0, 0, 20, 20, 40, 40, 60], 10],
  ['after a quiet spell', [0, 1, 2, 3, 53, 103, 153], 50],
  ['written and deleted', [0, 50, 0, 50, 0, 50, 0], 0],
])('the rate of filling: %s', (_what, amounts, expected) => expect(rateAfter(amounts)).toBe(expected));

test('figures that a kubelet stops measuring become unknown', () => {
  const at = (minute) => ({
    usage: { measuredAt: 0, capacityBytes: 9, availableBytes: 1 },
    askedAt: minute * MINUTE,
    receivedAt: minute * MINUTE,
    now: minute * MINUTE,
  });
  const track = new Track('a', at(0));
  const isKnown = (minute) => (track.add(at(minute)), track.sample(minute * MINUTE, MINUTE) !== undefined);
  expect([3, 7].map(isKnown)).toEqual([true, false]);
});
