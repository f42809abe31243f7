import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { REASONS } from '../../pkg/model/reasons.ts';

const read = (path) => readFileSync(new URL(path, import.meta.url), 'utf8');

test('docs/reference/reasons.md has each reason once, and marks those that label the gauges', () => {
  const firstCells = read('../../docs/reference/reasons.md').match(/^\| `[^|]*/gm);
  const documented = firstCells.flatMap((cell) => cell.match(/`\w+`( ●)?/g));
  const known = Object.entries(REASONS).map(([reason, { waits }]) => `\`${reason}\`${waits ? ' ●' : ''}`);
  expect(documented.sort()).toEqual(known.sort());
});

test('every released reason is still there', () => {
  const { wait, finding } = JSON.parse(read('../integration/compatibility/v1/reasons.json'));
  expect(wait.filter((reason) => !REASONS[reason]?.waits)).toEqual([]);
  expect(finding.filter((reason) => !REASONS[reason])).toEqual([]);
});
