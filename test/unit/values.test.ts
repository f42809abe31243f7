import { expect, test } from '@jest/globals';
import { formatDuration, parseDuration } from '../../pkg/model/duration.ts';
import { printable } from '../../pkg/model/error-text.ts';
import { fromBytes, parseQuantity, toBytes } from '../../pkg/model/quantity.ts';
import { backoffDelay, DEFAULT_BACKOFF } from '../../pkg/time/backoff.ts';
import { systemClock } from '../../pkg/time/clock.ts';
import { retry } from '../../pkg/time/retry.ts';

test.each([
  ['1.5Gi', 1610612736n],
  [' 500M\n', 500_000_000n],
  [1073741824, 1073741824n],
  ['1e3', 1000n],
  ['1E', 10n ** 18n],
  ['1500m', 2n],
  ['.5Ki', 512n],
  ['9007199254740993', 9007199254740993n],
  ['16Ei', 2n ** 63n - 1n],
])('quantity %j is %s bytes', (text, bytes) => expect(toBytes(parseQuantity(text))).toBe(bytes));

test.each(['', 'Gi', '1 Gi', '1GB', '1K', '1e', '0x10'])('%j is not a quantity', (text) =>
  expect(() => parseQuantity(text)).toThrow(/is not a quantity/),
);

test.each([
  [0n, '0'],
  [1000n, '1000'],
  [1536n * 2n ** 20n, '1536Mi'],
  [2n ** 40n, '1Ti'],
])('%s bytes are written %s', (bytes, text) => expect(fromBytes(bytes).text).toBe(text));

test.each([
  ['0s', 0],
  ['500ms', 500],
  ['2m2s', 122_000],
  ['1h30m', 5_400_000],
  ['2.5s', 2500],
])('duration %s is %d ms, both ways', (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
  expect(formatDuration(ms)).toBe(text);
});

test.each(['', '5', '1d', '1 s', 's', '1s1'])('%j is not a duration', (text) =>
  expect(() => parseDuration(text)).toThrow(/is not a duration/),
);

test('backoff doubles from half a second to its cap, and jitter only shortens it', () => {
  expect([1, 2, 3, 8, 9, 5000].map((failures) => backoffDelay(DEFAULT_BACKOFF, failures, 0))).toEqual([
    500, 1000, 2000, 64_000, 122_000, 122_000,
  ]);
  expect(backoffDelay(DEFAULT_BACKOFF, 2, 1)).toBe(800);
});

test.each([
  ['the attempts run out', {}, 3],
  ['it is aborted in a pause', { backoff: { initialMs: 1e9, maxMs: 1e9 }, signal: AbortSignal.timeout(1) }, 1],
  [
    'its clock skips the pauses',
    {
      backoff: { initialMs: 1e9, maxMs: 1e9 },
      clock: { ...systemClock, after: (_ms, fire) => systemClock.after(0, fire) },
    },
    3,
  ],
  ['the error is final', { retryIf: () => false }, 1],
])('retry rejects with the last error when %s', async (_, options, expected) => {
  let calls = 0;
  const failing = retry(() => Promise.reject(new Error(`call ${++calls}`)), {
    retries: 2,
    clock: systemClock,
    retryIf: () => true,
    backoff: { initialMs: 1, maxMs: 1 },
    ...options,
  });
  await expect(failing).rejects.toThrow(new Error(`call ${expected}`));
});

test('printable text cannot move the cursor or start a line', () => {
  expect(printable('a\u001b[2J\nb\u202e é')).toBe('a\\u001b[2J\\nb\\u202e é');
});
