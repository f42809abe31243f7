import { readFileSync } from 'node:fs';
import { describe, expect, test } from '@jest/globals';
import { load } from 'js-yaml';
import { fixture, inRepository, manifest, runProgram } from './released.ts';

const FLAGS = fixture('flags.yaml');
const COMMANDS = { 'volume-controllers': Object.keys(FLAGS), 'kubectl-volumes': ['explain', 'doctor'] };

/** Each flag of a help text with its default. A deeply indented `--name` is a wrapped description, not a flag. */
function defaultsIn(help) {
  const entries = help.split(/^ {0,8}(?:-\w, +)?--(?=\w)/m).slice(1);
  return Object.fromEntries(
    entries.map((entry) => [/^[\w-]+/.exec(entry)[0], /\[default:\s+"?(.*?)"?\]/.exec(entry)?.[1] ?? null]),
  );
}

describe.each(Object.entries(COMMANDS))('%s', (program, commands) => {
  test.each(commands)('%s keeps its flags and their defaults', async (command) => {
    const { code, stdout } = await runProgram(program, [command, '--help']);
    expect(code).toBe(0);
    expect(defaultsIn(stdout)).toMatchObject(FLAGS[command]);
  });

  test('lists its commands, and tells its version', async () => {
    const help = await runProgram(program, ['-h']);
    expect(help.code).toBe(0);
    expect(help.stdout.split(/\s+/)).toEqual(expect.arrayContaining(commands));
    expect(await runProgram(program, ['--version'])).toMatchObject({ code: 0, stdout: `${manifest.version}\n` });
  });
});

test('the package exports its manifest, its types and its helpers', async () => {
  expect(manifest.exports).toMatchObject({ '.': { types: expect.any(String) }, './package.json': './package.json' });
  const library = await import('volume-controllers');
  const accessModes = ['ReadWriteOnce'];
  const claim = {
    metadata: { namespace: 'shop', name: 'data' },
    spec: { accessModes, storageClassName: 'local', resources: { requests: { storage: '2Gi' } } },
  };
  const volume = (name, storage, spec) => ({
    metadata: { name },
    spec: { accessModes, storageClassName: 'local', capacity: { storage }, ...spec },
    status: { phase: 'Available' },
  });
  const nodeIn = (zone) => ({ metadata: { name: 'a', labels: { zone } } });
  const nodeSelectorTerms = [{ matchExpressions: [{ key: 'zone', operator: 'In', values: ['east'] }] }];
  const small = volume('small', '1Gi');
  const large = volume('large', '5Gi', { nodeAffinity: { required: { nodeSelectorTerms } } });
  const other = volume('other', '5Gi', {
    volumeMode: 'Block',
    accessModes: ['ReadOnlyMany'],
    claimRef: claim.metadata,
  });
  const waiting = { metadata: { name: 'local' }, volumeBindingMode: 'WaitForFirstConsumer' };

  expect(library.findMatchingVolume(claim, [small, large])).toBe(large);
  expect(library.findMatchingVolume(claim, [large], { delayBinding: true })).toBeUndefined();
  expect(library.findMatchingVolume(claim, [large], { delayBinding: true, node: nodeIn('east') })).toBe(large);
  expect(library.findMismatches(small, claim)).toMatchObject([{ field: 'capacity', has: '1Gi', wanted: '2Gi' }]);
  expect([[waiting], []].map((classes) => library.isDelayBindingMode(claim, classes))).toEqual([true, false]);
  expect([other, small].map((each) => library.isVolumeBoundToClaim(each, claim))).toEqual([true, false]);
  expect([small, other].map((each) => library.checkVolumeMode(each, claim))).toEqual([true, false]);
  expect([small, other].map((each) => library.checkAccessModes(each, claim))).toEqual([true, false]);
  expect(['east', 'west'].map((zone) => library.checkNodeAffinity(large, nodeIn(zone)))).toEqual([true, false]);
});

/** Lists and empty maps count as single values, since an entry added to either changes a default. */
const leavesOf = (value, path = []) =>
  value && typeof value === 'object' && !Array.isArray(value) && Object.keys(value).length
    ? Object.entries(value).flatMap(([key, inner]) => leavesOf(inner, [...path, key]))
    : [[path, value]];

test('the chart keeps its values and their defaults', () => {
  const values = load(readFileSync(inRepository('charts/volume-controllers/values.yaml'), 'utf8'));
  const earlier = fixture('values.yaml');
  // The defaults that have changed: see CHANGELOG.md.
  earlier.controllers['attach-detach'].forceDetachTimeout = '';
  Object.assign(earlier.podSecurityContext, { runAsUser: undefined, runAsGroup: undefined });
  earlier.tolerations = earlier.tolerations.filter(({ key }) => key !== 'CriticalAddonsOnly');
  const released = leavesOf(earlier);
  expect(released.map(([path]) => [path, path.reduce((inner, key) => inner?.[key], values)])).toEqual(released);
});
