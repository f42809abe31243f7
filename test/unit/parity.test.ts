import { readFileSync } from 'node:fs';
import { expect, test } from '@jest/globals';
import { UPSTREAM_FLAGS } from '../../cmd/run/upstream-flags.ts';
import { inlineCsiSpecOf } from '../../pkg/model/in-tree.ts';
import { DIVERGENCES, TOLERANCES } from '../parity/differences.ts';
import { generate } from '../parity/generate.ts';
import { SOURCES } from '../parity/objects.ts';
import { shrink } from '../parity/shrink.ts';
import { range } from '../support/wait.ts';

const page = readFileSync(new URL('../../docs/reference/differences.md', import.meta.url), 'utf8');

test('the parity test excuses exactly the differences that the docs name', () => {
  const documented = [...page.matchAll(/\| `([a-z-]+)` \|$/gm)].map(([, name]) => name);
  expect([...new Set(documented)].sort()).toEqual(Object.keys({ ...TOLERANCES, ...DIVERGENCES }).sort());
});

test("the docs list each of upstream's flags that is not honoured", () => {
  expect(Object.keys(UPSTREAM_FLAGS).filter((flag) => !new RegExp(`\`--?${flag}[\`=]`).test(page))).toEqual([]);
});

test('a seed always gives the same sequence, and 150 of them use every volume source', () => {
  expect(generate(7)).toEqual(generate(7));
  const text = JSON.stringify(range(150).map((index) => generate(index + 1)));
  const fields = Object.values(SOURCES).map((source) => Object.keys(source('d'))[0]);
  expect(fields.filter((field) => !text.includes(`"${field}":`))).toEqual([]);
});

test('shrinking keeps only the actions that matter, even if either of two would do', async () => {
  const fails = (steps) => /a.*[cd].*f/.test(steps.join());
  expect(await shrink([['a', 'b'], ['c'], ['d'], ['e', 'f']], fails)).toEqual([['a'], ['d'], ['f']]);
});

test('an inline vSphere volume keeps its storage policy', () => {
  const { csi } = inlineCsiSpecOf({ name: 'v', ...SOURCES.vsphereWithPolicy('d') }, 'default');
  expect(csi.volumeAttributes).toEqual({ storagepolicyname: 'gold' });
});
