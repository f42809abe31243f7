import yargs from 'yargs';
import { ConfigError } from '../pkg/kube/errors.ts';
import { messageOf, printable } from '../pkg/model/error-text.ts';
import { PRODUCT } from '../pkg/model/names.ts';
import { VERSION } from './connect.ts';
import { declareFlags, UsageError, type Command } from './flags.ts';
import { run } from './run/command.ts';
import { sandbox } from './sandbox/command.ts';

const COMMANDS: readonly Command[] = [run, sandbox];

async function dispatch(argv: readonly string[]): Promise<number> {
  let exitCode = 0;
  const parser = yargs(argv)
    .scriptName(PRODUCT)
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
    })
    .demandCommand(1, `name a command; see ${PRODUCT} --help`)
    .strict()
    .exitProcess(false)
    .fail((message: string | null, error: Error | undefined) => {
      throw message === null && error ? error : new UsageError(message ?? 'the command line cannot be read');
    });
  for (const command of COMMANDS) {
    parser.command(
      command.usage,
      command.describe,
      (own) => Object.entries(command.flags).forEach(([group, table]) => declareFlags(own, group, table)),
      async (args) => void (exitCode = await command.run(args)),
    );
  }
  await parser.parseAsync();
  return exitCode;
}

/** Runs a command and exits: 2 for a wrong command line or kubeconfig, 1 for any other failure. */
export async function main(argv: readonly string[]): Promise<never> {
  const streams = [process.stdout, process.stderr];
  // A reader that goes away, as `head` does, is no reason to crash.
  for (const stream of streams) stream.on('error', () => undefined);
  const exitCode = await dispatch(argv).catch((error: unknown) => {
    process.stderr.write(`${PRODUCT}: ${printable(messageOf(error))}\n`);
    return error instanceof UsageError || error instanceof ConfigError ? 2 : 1;
  });
  await Promise.all(streams.map((stream) => new Promise((flushed) => stream.write('', flushed))));
  process.exit(exitCode);
}
