import type { Argv } from 'yargs';
import { boolean, type Arguments, type FlagTable } from '../pkg/flags/flags.ts';

export interface Command {
  /** As yargs spells it, positionals included. */
  readonly usage: string;
  readonly describe: string;
  /** Flags by the heading under which `--help` lists them. */
  readonly flags: Readonly<Record<string, FlagTable>>;
  /** The exit code for a failure, where 1 has another meaning. */
  readonly failureCode?: number;
  /** Resolves with the exit code. */
  run(args: Arguments): Promise<number>;
}

export function declareFlags(parser: Argv, group: string, table: FlagTable): void {
  for (const [name, { describe, parse, default: initial, alias, hidden }] of Object.entries(table)) {
    parser.option(name, {
      // A switch has no type, so that `--help` does not call it a string.
      type: parse === boolean ? undefined : 'string',
      describe,
      defaultDescription: initial || undefined,
      alias,
      hidden,
      group: `${group}:`,
    });
  }
}
