import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { load } from 'js-yaml';

export const inRepository = (path) => fileURLToPath(new URL(`../../../${path}`, import.meta.url));
export const manifest = JSON.parse(readFileSync(inRepository('package.json'), 'utf8'));

/** v1/ holds what release 0.1.0 offered and wrote. Editing a file there to make a test pass hides a broken upgrade. */
export const fixturePath = (name) => fileURLToPath(new URL(`v1/${name}`, import.meta.url));
export const fixture = (name) => load(readFileSync(fixturePath(name), 'utf8'));

/** Runs one of the package's `bin` entries to its end. */
export function runProgram(program, args) {
  return new Promise((resolve) => {
    execFile(process.execPath, [inRepository(manifest.bin[program]), ...args], (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
  });
}
