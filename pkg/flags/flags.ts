import { parseDuration } from '../model/duration.ts';
import { messageOf } from '../model/error-text.ts';

/** The command line is wrong. Its message is printed on one line, and the process exits 2. */
export class UsageError extends Error {}

/** yargs reads every flag as text, because its own number and boolean types accept anything. */
export interface Flag<T> {
  readonly describe: string;
  /** Markdown that follows `describe` in docs/flags.md. */
  readonly more?: string;
  readonly parse: (text: string) => T;
  readonly default?: string;
  readonly alias?: string | readonly string[];
  readonly hidden?: boolean;
}

export type FlagTable = Readonly<Record<string, Flag<unknown>>>;
export type Values<Table extends FlagTable> = {
  [Name in keyof Table]:
    ReturnType<Table[Name]['parse']> | (Table[Name] extends { default: string } ? never : undefined);
};

/** The parsed command line, before any flag is interpreted. */
export type Arguments = Readonly<Record<string, unknown>>;

export function readFlags<Table extends FlagTable>(table: Table, args: Arguments): Values<Table> {
  const entries = Object.entries(table).map(([name, flag]) => {
    const given = (args[name] ?? flag.default) as string | boolean | undefined;
    try {
      return [name, given === undefined ? undefined : flag.parse(String(given))];
    } catch (cause) {
      throw new UsageError(`--${name}: ${messageOf(cause)}`, { cause });
    }
  });
  return Object.fromEntries(entries) as Values<Table>;
}

function refuse(given: string, wanted: string): never {
  throw new Error(`expected ${wanted}, got ${JSON.stringify(given)}`);
}

export const text = (given: string): string => given;

/** Go's spellings. A flag with no value is true. */
export function boolean(given: string): boolean {
  if (/^(|1|t|true)$/i.test(given)) return true;
  return /^(0|f|false)$/i.test(given) ? false : refuse(given, 'true or false');
}

export function positiveNumber(given: string): number {
  return /^\d*\.?\d+$/.test(given) && Number(given) > 0 ? Number(given) : refuse(given, 'a number above 0');
}

export function wholeNumber(least: number): (given: string) => number {
  return (given) =>
    /^\d{1,15}$/.test(given) && Number(given) >= least
      ? Number(given)
      : refuse(given, `a whole number of at least ${least}`);
}

/** In milliseconds. */
export function duration(given: string): number {
  const ms = parseDuration(given);
  return ms >= 0 ? ms : refuse(given, 'a duration that is not negative');
}

export function positiveDuration(given: string): number {
  return duration(given) || refuse(given, 'a duration above 0');
}

export function oneOf<const Choice extends string>(choices: readonly Choice[]): (given: string) => Choice {
  return (given) =>
    choices.find((choice) => choice.toLowerCase() === given.toLowerCase()) ??
    refuse(given, `one of ${choices.join(', ')}`);
}

export function namespaceName(given: string): string {
  return /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(given) ? given : refuse(given, 'the name of a namespace');
}

/** `host:port`, `[v6]:port` or `:port`. `0` or nothing switches the listener off. */
export function listenAddress(given: string): { host: string | undefined; port: number } | 'off' {
  if (given === '0' || given === '') return 'off';
  const [, bracketed, plain, port] = /^(?:\[([^\]]+)\]|([^:]*)):(\d{1,5})$/.exec(given) ?? [];
  return port && Number(port) <= 65535
    ? { host: bracketed ?? (plain || undefined), port: Number(port) }
    : refuse(given, 'host:port, :port or 0');
}
