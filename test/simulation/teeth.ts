import { spawnSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { GUARDS, withoutGuard } from './guards.ts';

/** Builds the simulation without each guard in turn, and runs it until a seed fails. No source file is changed. */
export async function removeEachGuard({ pattern, from, count }) {
  const folder = mkdtempSync(join(tmpdir(), 'simulation-'));
  const outfile = join(folder, 'main.mjs');
  try {
    for (const name of Object.keys(GUARDS).filter((each) => pattern.test(each))) {
      const load = ({ path }) => ({ contents: withoutGuard(name, path, readFileSync(path, 'utf8')), loader: 'ts' });
      await build({
        entryPoints: [fileURLToPath(new URL('main.ts', import.meta.url))],
        ...{ outfile, bundle: true, platform: 'node', format: 'esm', external: ['./teeth.ts'], logLevel: 'error' },
        banner: { js: "const require = (await import('node:module')).createRequire(import.meta.url);" },
        plugins: [{ name, setup: ({ onLoad }) => onLoad({ filter: /\.ts$/ }, load) }],
      });
      const args = [outfile, '--bail', `--from=${from}`, `--seeds=${count}`];
      const { status, stdout, stderr } = spawnSync(process.execPath, args, { encoding: 'utf8' });
      const caught = /^seed \d+, .*?(?= at )/.exec(stdout)?.[0];
      if (status !== 0 && !caught) throw new Error(`the simulation did not run without "${name}": ${stderr}`);
      console.log(`${name}: ${caught ? `caught by ${caught}` : `not caught in ${count} seeds`}`);
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
}
