import yargs from 'yargs';
import { ConfigError } from '../pkg/kube/errors.ts';
import { messageOf, printable } from '../pkg/model/error-text.ts';
import { PRODUCT } from '../pkg/model/names.ts';
import { systemClock } from '../pkg/time/clock.ts';
import { finishesWithin } from '../pkg/time/waiting.ts';
import { VERSION } from './connect.ts';
import { doctor, preflight } from './doctor.ts';
import { explain } from './explain.ts';
import { list } from './list.ts';
import { withGatesJoined } from '../pkg/flags/feature-gates.ts';
import { UsageError } from '../pkg/flags/flags.ts';
import { declareFlags, type Command } from './command.ts';
import { run } from './run/command.ts';
import { sandbox } from './sandbox/command.ts';

export interface Program {
  readonly name: string;
  readonly commands: readonly Command[];
  /** The command that runs when none is named. */
  readonly implied?: Command;
}

const FLUSH_LOG_LIMIT_MS = 1000;

const SUITE: Program = { name: PRODUCT, commands: [run, list, explain, doctor, preflight, sandbox] };
export const PLUGIN: Program = { name: 'kubectl volumes', commands: [list, explain, doctor], implied: explain };

/** kubectl lets a value follow its short flag with no space, as in `-ojson`. */
function splitShortFlag(word: string): string[] {
  const [, flag, value] =
    /^(-o(?=json$|text$|wide$)|-n(?!amespace$))([a-z0-9][a-z0-9-]*)$/.exec(word) ??
    /^(-l)(?!eader-elect)(\w.*)$/.exec(word) ??
    [];
  return flag && value ? [flag, value] : [word];
}

function fail(program: Program, error: unknown, failureCode = 1): number {
  process.stderr.write(`${program.name}: ${printable(messageOf(error))}\n`);
  return error instanceof UsageError || error instanceof ConfigError ? 2 : failureCode;
}

/** yargs checks nothing after `--`, so `run -- --dry-run` would write. */
function refuseAfterDashes(words: unknown): void {
  if (Array.isArray(words) && words.length) throw new UsageError(`unexpected after --: ${words.join(' ')}`);
}

async function dispatch(program: Program, argv: readonly string[]): Promise<number> {
  let exitCode = 0;
  const parser = yargs(argv[0] === 'run' ? withGatesJoined(argv) : argv.flatMap(splitShortFlag))
    .scriptName(program.name)
    .locale('en')
    .version(VERSION)
    .alias('help', 'h')
    .wrap(Math.min(process.stdout.columns || 120, 140))
    // As in Go: the last of a repeated flag wins, and a long flag may have one dash.
    .parserConfiguration({
      'camel-case-expansion': false,
      'dot-notation': false,
      'duplicate-arguments-array': false,
      'short-option-groups': false,
      'parse-positional-numbers': false,
      'populate--': true,
    })
    .demandCommand(program.implied ? 0 : 1, `name a command; see ${program.name} --help`)
    .strict()
    .exitProcess(false)
    .fail((message: string | null, error: Error | undefined) => {
      throw message === null && error ? error : new UsageError(message ?? 'the command line cannot be read');
    });
  for (const command of program.commands) {
    parser.command(
      command === program.implied ? [command.usage, '$0'] : command.usage,
      command.describe,
      (own) => Object.entries(command.flags).forEach(([group, table]) => declareFlags(own, group, table)),
      async (args) => {
        try {
          refuseAfterDashes(args['--']);
          exitCode = await command.run(args);
        } catch (error) {
          exitCode = fail(program, error, command.failureCode);
        }
      },
    );
  }
  await parser.parseAsync();
  return exitCode;
}

/** Runs a command and exits: 2 for a wrong command line or kubeconfig, and by default 1 for any other failure. */
export async function main(argv: readonly string[], program = SUITE): Promise<never> {
  const streams = [process.stdout, process.stderr];
  // A reader that goes away, as `head` does, is no reason to crash.
  for (const stream of streams) stream.on('error', () => undefined);
  const exitCode = await dispatch(program, argv).catch((error: unknown) => fail(program, error));
  const flush = (stream: NodeJS.WriteStream) =>
    stream.writableLength ? new Promise((flushed) => stream.write('', flushed)) : Promise.resolve();
  // A pager may take its time over a report, but a stuck log collector must not keep the process from ending.
  await Promise.all([flush(process.stdout), finishesWithin(systemClock, FLUSH_LOG_LIMIT_MS, flush(process.stderr))]);
  process.exit(exitCode);
}
