import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { MAX_WATCH_LINE_BYTES, watchParser, WatchStreamError } from '../../pkg/kube/watch-stream.ts';
import { csiDiskName, isInTreeAttachable, parseCsiDisk } from '../../pkg/model/disk.ts';
import { formatDuration, parseDuration } from '../../pkg/model/duration.ts';
import {
  fromBytes,
  MAX_QUANTITY_EXPONENT,
  MAX_QUANTITY_LENGTH,
  parseQuantity,
  toBytes,
} from '../../pkg/model/quantity.ts';

const holds = (...parts) => fc.assert(fc.property(...parts), { seed: 5, numRuns: 500 });
const anyText = fc.string({ unit: 'binary' });
/** Text made of a grammar's own pieces, which gets much further into a parser than random text does. */
const nearly = (...pieces) => fc.oneof(anyText, fc.string({ unit: fc.constantFrom(...pieces), maxLength: 6 }));

function outcome(parse, text) {
  try {
    return { value: parse(text) };
  } catch (error) {
    return { error };
  }
}

describe('the watch stream', () => {
  const event = fc.record({
    type: fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR'),
    object: fc.record({ name: anyText, value: fc.jsonValue({ maxDepth: 2 }) }),
  });
  const cuts = fc.array(fc.nat());
  const streamOf = (events) => Buffer.from(events.map((each) => `${JSON.stringify(each)}\n`).join(''));

  function read(bytes, at, limit) {
    const events = [];
    const feed = watchParser((each) => events.push(each), limit);
    const edges = [0, ...at.map((cut) => cut % (bytes.length + 1)).sort((a, b) => a - b), bytes.length];
    const { error } = outcome(() => edges.slice(1).forEach((end, index) => feed(bytes.subarray(edges[index], end))));
    return { events: JSON.stringify(events), error };
  }

  test('gives the same events wherever it is cut, even inside a character', () =>
    holds(fc.array(event, { maxLength: 4 }), cuts, (events, at) => {
      expect(read(streamOf(events), at)).toEqual({ events: JSON.stringify(events), error: undefined });
    }));

  test('never gives an event whose line has not ended', () =>
    holds(event, event, fc.nat(), (whole, partial, length) => {
      const tail = streamOf([partial]);
      const bytes = Buffer.concat([streamOf([whole]), tail.subarray(0, length % tail.length)]);
      expect(read(bytes, [])).toEqual({ events: JSON.stringify([whole]), error: undefined });
    }));

  test('stops at a line that is no event, with its own error, after the events before it', () => {
    const json = fc.oneof(
      fc.jsonValue(),
      fc.record({ type: fc.constant('ADDED'), object: fc.constantFrom(null, [], 1) }),
    );
    const junk = fc.oneof(
      fc.uint8Array().map((bytes) => Buffer.from([0x21, ...bytes])),
      json.map((value) => Buffer.from(JSON.stringify(value))),
    );
    holds(event, junk, cuts, (good, bad, at) => {
      const bytes = Buffer.concat([streamOf([good]), bad, Buffer.from('\n'), streamOf([good])]);
      expect(read(bytes, at)).toEqual({ events: JSON.stringify([good]), error: expect.any(WatchStreamError) });
    });
  });

  test('takes a line at the limit and refuses one byte more', () =>
    holds(event, cuts, (one, at) => {
      const bytes = streamOf([one]);
      expect(read(bytes, at, bytes.length - 1).error).toBeUndefined();
      expect(read(bytes, at, bytes.length - 2).error.message).toMatch(/longer than the limit/);
    }));

  test('refuses an endless line with the chunk that passes 16 MiB', () => {
    const feed = watchParser(() => undefined);
    const chunk = Buffer.alloc(MAX_WATCH_LINE_BYTES / 16, '[');
    for (let count = 0; count < 16; count++) feed(chunk);
    expect(() => feed(Buffer.from('['))).toThrow(/limit of 16777216 bytes/);
  });
});

describe('a quantity', () => {
  const SCALES = { '': 1n, k: 1000n, M: 10n ** 6n, E: 10n ** 18n, Ki: 1024n, Gi: 2n ** 30n, e3: 1000n, E2: 100n };

  test('is read exactly, or refused with an error that says so', () =>
    holds(nearly(...'0159.+-eEiKkMGmn ', 'Gi', 'e99', '99999'), (text) => {
      const { value, error } = outcome(parseQuantity, text);
      if (error) return void expect(error.message).toMatch(/is not a quantity|beyond the limit/);
      expect(value).toEqual({ text: text.trim(), nanos: expect.any(BigInt) });
      const approximately = Number(text);
      if (Math.abs(approximately) >= 1) expect(Number(value.nanos) / 1e9 / approximately).toBeCloseTo(1);
    }));

  test('is its digits times its suffix', () =>
    holds(fc.bigInt(0n, 10n ** 12n), fc.constantFrom(...Object.keys(SCALES)), (thousandths, suffix) => {
      const text = `${thousandths / 1000n}.${String(thousandths % 1000n).padStart(3, '0')}${suffix}`;
      expect(parseQuantity(text).nanos).toBe(thousandths * 10n ** 6n * SCALES[suffix]);
    }));

  test('comes back from any byte count', () =>
    holds(fc.bigInt(0n, 2n ** 33n - 1n), fc.bigInt(0n, 30n), (count, shift) => {
      expect(toBytes(parseQuantity(fromBytes(count << shift).text))).toBe(count << shift);
    }));

  test('is refused past the limits of its exponent and length', () => {
    expect(parseQuantity(`1e${MAX_QUANTITY_EXPONENT}`).nanos).toBe(10n ** 109n);
    holds(fc.bigInt(101n, 10n ** 60n), fc.constantFrom('', '+', '-'), (exponent, sign) => {
      expect(() => parseQuantity(`1e${sign}${exponent}`)).toThrow(/beyond the limit of 100/);
    });
    for (const length of [MAX_QUANTITY_LENGTH + 1, 5_000_000])
      expect(() => parseQuantity('9'.repeat(length))).toThrow(/longer than the limit of 256/);
  });
});

describe('a duration', () => {
  const UNITS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };

  test('is a finite number, or refused with an error that says so', () =>
    holds(nearly(...'019.+-smhuµn ', 'ms', '1s', '99999999'), (text) => {
      const { value, error } = outcome(parseDuration, text);
      if (error) return void expect(error.message).toMatch(/is not a duration/);
      expect(Math.abs(value)).toBeLessThanOrEqual(2 ** 63 / 1e6);
      expect(text).toMatch(/^[+-]?(0|([\d.]+[a-zµμ]+)+)$/);
    }));

  test('is the sum of its terms', () =>
    holds(fc.array(fc.tuple(fc.nat(9999), fc.constantFrom(...Object.keys(UNITS))), { minLength: 1 }), (terms) => {
      expect(parseDuration(terms.flat().join(''))).toBe(terms.reduce((sum, [n, unit]) => sum + n * UNITS[unit], 0));
    }));

  test('comes back from its written form', () =>
    holds(fc.integer(), (ms) => void expect(parseDuration(formatDuration(ms))).toBeCloseTo(ms, 3)));

  test('is refused when it is long, with a short error', () => {
    const { error } = outcome(parseDuration, '1'.repeat(5_000_000));
    expect(error.message.length).toBeLessThan(200);
  });
});

describe('a unique volume name', () => {
  const handle = nearly(...'^/ a', 'kubernetes.io/csi/').filter(Boolean);

  test('gives back its driver and handle, whatever the handle holds', () =>
    holds(fc.domain(), handle, (driver, text) => {
      expect(parseCsiDisk(csiDiskName(driver, text))).toEqual({ driver, handle: text });
    }));

  test("is a CSI disk's only if it can be written again from its parts", () =>
    holds(
      fc.constantFrom('', 'kubernetes.io/csi/', 'kubernetes.io/csi', 'kubernetes.io/iscsi/'),
      nearly(...'^/a'),
      (lead, rest) => {
        const csi = parseCsiDisk(lead + rest);
        expect(csi !== undefined).toBe(/^kubernetes\.io\/csi\/[^^]+\^.+$/s.test(lead + rest));
        if (csi)
          expect([csiDiskName(csi.driver, csi.handle), isInTreeAttachable(lead + rest)]).toEqual([lead + rest, false]);
      },
    ));
});
