import { spawn } from 'node:child_process';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { createServer } from 'node:net';

export interface Child {
  readonly pid: number;
  /** The file that holds its standard output and error. */
  readonly logFile: string;
  /** Its exit code, or null if a signal ended it. */
  readonly exited: Promise<number | null>;
  alive(): boolean;
  output(): string;
  signal(name: NodeJS.Signals): void;
  stop(name?: NodeJS.Signals): Promise<number | null>;
}

/** Starts a program that cannot outlive this process, even if this process is killed. */
export function launch(
  command: string,
  args: readonly string[],
  logFile: string,
  env: NodeJS.ProcessEnv = process.env,
): Child {
  const log = openSync(logFile, 'a');
  // In its own process group it does not get the terminal's Ctrl-C, so its owner chooses the order of stopping.
  const child = spawn(command, args, { stdio: ['ignore', log, log], detached: true, env });
  closeSync(log);
  const { pid } = child;
  child.on('error', () => undefined);
  if (pid === undefined) throw new Error(`cannot start ${command}`);
  // The pipe to the watchdog closes when this process ends, however it ends.
  const watchdog = spawn('/bin/sh', ['-c', 'read _; kill -9 "$0"', String(pid)], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  const watchdogGone = new Promise((resolve) => watchdog.on('exit', resolve).on('error', resolve));
  const exited = new Promise<number | null>((resolve) => child.on('exit', resolve)).then(async (code) => {
    watchdog.kill('SIGKILL');
    await watchdogGone;
    return code;
  });
  return {
    pid,
    logFile,
    exited,
    alive: () => child.exitCode === null && child.signalCode === null,
    output: () => readFileSync(logFile, 'utf8'),
    signal: (name) => void child.kill(name),
    stop(name = 'SIGKILL') {
      child.kill(name);
      return exited;
    },
  };
}

/** A free loopback port from below the range that the kernel gives to outgoing connections. */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = 10_500 + Math.floor(Math.random() * 22_000);
    const free = await new Promise<boolean>((resolve, reject) => {
      const server = createServer();
      server.on('error', (error: NodeJS.ErrnoException) =>
        error.code === 'EADDRINUSE' ? resolve(false) : reject(error),
      );
      server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
    });
    if (free) return port;
  }
}
