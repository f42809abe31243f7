import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { compileFunction } from 'node:vm';
import { build } from 'esbuild';
import { GUARDS, withSwitches } from './guards.ts';

/** A build of the simulation in memory, with a switch in each guard. No source file is changed. */
async function buildWithSwitches() {
  const load = ({ path }) => ({ contents: withSwitches(path, readFileSync(path, 'utf8')), loader: 'ts' });
  const { outputFiles } = await build({
    entryPoints: [fileURLToPath(new URL('simulate.ts', import.meta.url))],
    ...{ write: false, bundle: true, platform: 'node', logLevel: 'error' },
    plugins: [{ name: 'switches', setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, load) }],
  });
  const built = { exports: {} };
  compileFunction(outputFiles[0].text, ['module', 'require'])(built, createRequire(import.meta.url));
  return built.exports;
}

/** Removes each guard in turn, and runs seeds until one fails. */
export async function removeEachGuard({ pattern, from, count }) {
  const { simulate } = await buildWithSwitches();
  for (const name of Object.keys(GUARDS).filter((each) => pattern.test(each))) {
    globalThis.removedGuard = name;
    let result;
    for (let seed = from; seed < from + count && !result?.failure; seed++) result = await simulate(seed);
    console.log(
      `${name}: ${result.failure ? `seed ${result.seed}, ${result.failure.kind}` : `not caught in ${count} seeds`}`,
    );
    await new Promise(setImmediate);
  }
}
