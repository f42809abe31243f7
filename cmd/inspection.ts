import { renderJson, renderText, type Report } from '../controllers/diagnosis/report.ts';
import type { GivenSettings } from '../controllers/diagnosis/snapshot.ts';
import { DETACH_FLAGS, detachSettings, FAILOVER_FLAGS } from '../pkg/flags/detach.ts';
import { blocks } from '../pkg/findings/finding.ts';
import { connect, CONNECTION_FLAGS, type Connection } from './connect.ts';
import { oneOf, readFlags, type Arguments, type FlagTable } from '../pkg/flags/flags.ts';

export const OUTPUT_FLAGS = {
  output: { describe: 'text or json', parse: oneOf(['text', 'json']), default: 'text', alias: 'o' },
} as const satisfies FlagTable;

const SETTINGS_FLAGS = { ...DETACH_FLAGS, ...FAILOVER_FLAGS };

/** The flags that `list`, `explain` and `doctor` share. */
export const INSPECTION_FLAGS = {
  Connection: CONNECTION_FLAGS,
  'In place of what the running controller publishes': SETTINGS_FLAGS,
};

/** Connects for the length of one command. */
export async function withConnection<T>(args: Arguments, work: (connection: Connection) => Promise<T>): Promise<T> {
  const connection = await connect(readFlags(CONNECTION_FLAGS, args));
  try {
    return await work(connection);
  } finally {
    connection.close();
  }
}

/** A flag's default must not outrank what the controller publishes. */
export function givenSettings(args: Arguments): GivenSettings {
  const { forceDetachAfterMs, failsOver, brakeThreshold } = detachSettings(args);
  const isGiven = (...flags: (keyof typeof SETTINGS_FLAGS)[]): boolean =>
    flags.some((flag) => args[flag] !== undefined);
  return {
    forceDetachAfterMs: isGiven('force-detach-timeout', 'disable-force-detach-on-timeout')
      ? forceDetachAfterMs
      : undefined,
    failsOver: isGiven('enable-failover') ? failsOver : undefined,
    brakeThreshold: isGiven('unhealthy-node-threshold') ? brakeThreshold : undefined,
  };
}

/** The flags that a printed command needs, to reach the same cluster. */
export function kubectlFlagsOf(args: Arguments): string[] {
  const flags = readFlags(CONNECTION_FLAGS, args);
  return (['kubeconfig', 'context'] as const).flatMap((name) => (flags[name] ? `--${name}=${flags[name]}` : []));
}

export const isColoured = (): boolean => process.stdout.isTTY && !process.env.NO_COLOR && process.env.TERM !== 'dumb';

/** Prints the report that `inspect` makes, and returns the exit code. */
export async function printReport(
  args: Arguments,
  inspect: (connection: Connection, given: GivenSettings) => Promise<Omit<Report, 'kubectlFlags'>>,
): Promise<number> {
  const flags = readFlags(OUTPUT_FLAGS, args);
  const given = givenSettings(args);
  const kubectlFlags = kubectlFlagsOf(args);
  const report = {
    ...(await withConnection(args, (connection) => inspect(connection, given))),
    kubectlFlags,
  };
  const { stdout } = process;
  const coloured = isColoured();
  stdout.write(flags.output === 'json' ? renderJson(report) : renderText(report, coloured, stdout.columns || Infinity));
  return Number(report.findings.some(blocks));
}
