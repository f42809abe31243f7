import { createHash } from 'node:crypto';
import { PassThrough } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import { on } from '../../pkg/findings/remedies.ts';
import { redact } from '../../pkg/csi/redact.ts';
import { excerpt } from '../../pkg/model/error-text.ts';
import { Claims, Nodes, Pods } from '../../pkg/model/kinds.ts';
import { internMap } from '../../pkg/model/intern.ts';
import { createLogger } from '../../pkg/observability/log.ts';
import { Metrics } from '../../pkg/observability/metrics.ts';
import { wire } from '../support/objects.ts';
import { range } from '../support/wait.ts';

const unicodeEscape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;
const json = (text) => JSON.stringify(text).slice(1, -1);
const ENCODINGS = {
  plain: (text) => text,
  JSON: json,
  'JSON twice': (text) => json(json(text)),
  "Go's JSON": (text) => json(text).replace(/[<>&]/g, unicodeEscape),
  'ASCII-only JSON': (text) => json(text).replace(/[^ -~]/g, unicodeEscape),
  'URL path': encodeURIComponent,
  'URL query': (text) => new URLSearchParams({ q: text }).toString().slice(2),
  base64: (text) => Buffer.from(text).toString('base64'),
  base64url: (text) => Buffer.from(text).toString('base64').replaceAll('+', '-').replaceAll('/', '_'),
  hex: (text) => Buffer.from(text).toString('hex'),
};

test.each(Object.entries(ENCODINGS))('a Secret is removed from an error that quotes it as %s', (_, encode) => {
  const secrets = fc.string({ unit: fc.constantFrom(...'aZ9 "\\/<&+%\n\té😀'), minLength: 8, maxLength: 80 });
  const isRemoved = (secret) => expect(redact(`bad key: ${encode(secret)}!`, [secret])).toBe('bad key: ***!');
  fc.assert(
    fc.property(
      secrets.map((text) => `k${text}k`),
      isRemoved,
    ),
    { seed: 1, numRuns: 40 },
  );
});

test.each(['a', 'ab', 'abc'])('a password is removed from the basic authentication of user %s', (user) => {
  const header = Buffer.from(`${user}:correct horse battery`).toString('base64');
  expect(redact(header, ['correct horse battery'])).toMatch(/^.{3,6}\*\*\*.{0,3}$/);
});

test('a key file is removed from an error that quotes it whole, or is cut off in it', () => {
  const key = range(1000)
    .map((line) => createHash('sha384').update(`${line}`).digest('base64'))
    .join('\n');
  expect(redact(`bad key: ${JSON.stringify(key)}`, [key])).toBe('bad key: "***');
  expect(redact('the backend is down, and has been for a while', [key])).toBe(
    'the backend is down, and has been for a while',
  );
});

test.each(Object.entries(ENCODINGS))('a token that ends with a newline is removed as %s', (_, encode) => {
  const token = `${createHash('sha256').update('token').digest('hex')}\n`;
  expect(redact(`bad: ${encode(token)}`, [token])).toMatch(/^bad: \*\*\*[^]{0,4}$/);
});

test('an excerpt has no control character, and no half of a character', () => {
  expect(excerpt('a\x1b[2J\nb', 100)).toBe('a\\u001b[2J\\nb');
  expect(excerpt('ééé', 5)).toBe('éé');
});

test('a label is cut short and made printable', async () => {
  const metrics = new Metrics();
  metrics.gauge('claims', 'Claims.', ['class'], () => [[{ class: `\x07${'x'.repeat(9999)}` }, 1]]);
  expect(await metrics.render()).toMatch(/^claims\{class="\\\\u0007x{247}"\} 1$/m);
});

test('a long value is not interned, where it would outlive its object', () => {
  const isInterned = (note) => internMap({ note }) === internMap({ note });
  expect([isInterned('short'), isInterned('x'.repeat(2000))]).toEqual([true, false]);
});

test('a name that starts with a dash is no flag in a remedy', () => {
  expect(on('describe', { kind: 'volumeattachment', name: '--server=x' })).toEqual([
    'describe',
    'volumeattachment/--server=x',
  ]);
});

test('input past a limit is refused by name', () => {
  const entries = range(10_001).map((index) => ({ name: `d${index}` }));
  const selector = { matchExpressions: [{ key: 'k', operator: 'In', values: range(1001).map(String) }] };
  expect(() => Nodes.project(wire.node('n', { status: { volumesAttached: entries } }))).toThrow(/limit is 10000/);
  expect(() => Claims.project(wire.claim('c', { selector }))).toThrow(/limit is 1000/);

  const inline = (iqn) => ({ name: iqn, iscsi: { targetPortal: 'san', iqn, lun: 0 } });
  const pod = Pods.project(wire.pod('p', 'c', { volumes: ['x'.repeat(600), ...range(257).map(String)].map(inline) }));
  expect(pod.inline).toHaveLength(256);
  expect(pod.unsupported.map(({ why }) => why)).toEqual([
    expect.stringMatching(/512 bytes/),
    expect.stringMatching(/256/),
  ]);
});

test('a log that nobody reads drops lines, and does not grow', async () => {
  const stream = new PassThrough();
  let dropped = 0;
  const log = createLogger({ level: 'info', format: 'json', stream, onDrop: () => dropped++ });
  for (const index of range(2000)) log.info('waiting', { index, why: 'x'.repeat(100_000) });
  await nextTurn();
  expect(stream.writableLength).toBeLessThan(5 * 2 ** 20);
  expect(dropped).toBeGreaterThan(900);
});
