import { execFile } from 'node:child_process';

/** Resolves with the program's output. On failure, the error holds both of its streams. */
export function run(program, args, { input = '', ...options } = {}) {
  return new Promise((resolve, reject) => {
    const child = execFile(program, args, { maxBuffer: 2 ** 26, timeout: 600_000, ...options }, (error, out, err) =>
      error
        ? reject(
            Object.assign(new Error(`${[program, ...args].join(' ')} failed:\n${out}${err}`), { output: out + err }),
          )
        : resolve(out),
    );
    child.stdin.on('error', () => undefined).end(input);
  });
}
