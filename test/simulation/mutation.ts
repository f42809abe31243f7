import { spawnSync } from 'node:child_process';
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { compileFunction } from 'node:vm';
import { build } from 'esbuild';
import { CAUGHT_BY_TEST, GUARDS, withSwitches } from './guards.ts';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** A build of the simulation in memory, with a switch in each guard. No source file is changed. */
async function buildWithSwitches() {
  const load = ({ path }) => ({ contents: withSwitches(path, readFileSync(path, 'utf8')), loader: 'ts' });
  const { outputFiles } = await build({
    stdin: {
      contents: "export * from './simulate.ts'; export * from './provisioning.ts';",
      resolveDir: fileURLToPath(new URL('.', import.meta.url)),
    },
    ...{ write: false, bundle: true, platform: 'node', logLevel: 'error' },
    plugins: [{ name: 'switches', setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, load) }],
  });
  const built = { exports: {} };
  compileFunction(outputFiles[0].text, ['module', 'require'])(built, createRequire(import.meta.url));
  return built.exports;
}

/** A copy of the project with the same switches, for jest. */
function copyWithSwitches() {
  const copy = mkdtempSync(join(tmpdir(), 'guards-'));
  for (const name of ['cmd', 'controllers', 'pkg', 'test', 'package.json', 'jest.config.js'])
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  symlinkSync(join(ROOT, 'node_modules'), join(copy, 'node_modules'));
  for (const file of new Set(Object.values(GUARDS).flatMap((edits) => edits.filter((_, index) => index % 3 === 0))))
    writeFileSync(join(copy, file), withSwitches(file, readFileSync(join(ROOT, file), 'utf8')));
  return copy;
}

/** The first test of the file that fails without the guard. A file that cannot even be loaded has caught nothing. */
function failingTest(copy, file, guard) {
  const args = ['--experimental-vm-modules', 'node_modules/jest/bin/jest.js', '--selectProjects=unit', '--json', file];
  writeFileSync(join(copy, 'remove-guard.js'), `globalThis.removedGuard = ${JSON.stringify(guard)};`);
  const { stdout } = spawnSync(process.execPath, [...args, '--setupFiles=./remove-guard.js'], {
    cwd: copy,
    encoding: 'utf8',
  });
  const { testResults } = JSON.parse(stdout.slice(stdout.indexOf('{')));
  return testResults.flatMap((each) => each.assertionResults).find(({ status }) => status === 'failed')?.fullName;
}

async function failingSeed(simulate, guard, from, count) {
  globalThis.removedGuard = guard;
  for (let seed = from; seed < from + count; seed++) {
    const { failure } = await simulate(seed);
    if (failure) return `seed ${seed}, ${failure.kind}`;
    await new Promise(setImmediate);
  }
  return undefined;
}

/** Removes each guard in turn, and fails unless a seed, or the test that is named for it, then fails. */
export async function removeEachGuard({ pattern, from, count }) {
  const { simulate, simulateProvisioning } = await buildWithSwitches();
  const copy = copyWithSwitches();
  try {
    for (const name of Object.keys(GUARDS).filter((each) => pattern.test(each))) {
      const file = CAUGHT_BY_TEST[name];
      const run = name.startsWith('provisioner:') ? simulateProvisioning : simulate;
      const caught = file ? failingTest(copy, file, name) : await failingSeed(run, name, from, count);
      console.log(`${name}: ${caught ?? 'NOT CAUGHT'}${file ? ` (${file})` : ''}`);
      if (!caught) process.exitCode = 1;
    }
  } finally {
    rmSync(copy, { recursive: true });
  }
}
