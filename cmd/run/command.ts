import { messageOf } from '../../pkg/model/error-text.ts';
import { createLogger } from '../../pkg/observability/log.ts';
import { Metrics } from '../../pkg/observability/metrics.ts';
import { serve } from '../../pkg/observability/server.ts';
import { Manager } from '../../pkg/runtime/manager.ts';
import { systemClock as clock } from '../../pkg/time/clock.ts';
import { connect, CONNECTION_FLAGS, VERSION } from '../connect.ts';
import { readFlags, UsageError, type Arguments, type Command } from '../flags.ts';
import { stopSignal } from '../signals.ts';
import { builtInControllers, BUILT_IN_FLAGS } from './built-in.ts';
import { backoffFrom, ELECTION_FLAGS, electionFrom, PROCESS_FLAGS } from './flags.ts';
import { checkUpstreamFlags, UPSTREAM_FLAGS } from './upstream-flags.ts';

async function runControllers(args: Arguments): Promise<number> {
  const stopping = stopSignal();
  const flags = readFlags({ ...PROCESS_FLAGS, ...ELECTION_FLAGS, ...CONNECTION_FLAGS }, args);
  const backoff = backoffFrom(flags);
  const election = electionFrom(flags);
  const ignored = checkUpstreamFlags(args);
  const builtIn = builtInControllers(args);
  const controllers = flags.controllers.map((name) => builtIn[name]);

  const log = createLogger({ level: flags['log-level'], format: flags['log-format'] });
  const metrics = new Metrics();
  metrics.addProcessMetrics();
  metrics.gauge('volume_controllers_build_info', 'The running version.', ['version'], () => [
    [{ version: VERSION }, 1],
  ]);
  const connection = await connect(flags, metrics);
  const dryRunGraceMs = flags['dry-run'] ? flags['dry-run-grace-period'] : undefined;
  const manager = new Manager({
    client: connection.client,
    clock,
    log,
    metrics,
    controllers,
    backoff,
    election,
    leaderElect: flags['leader-elect'],
    dryRunGraceMs,
  });

  const address = flags['metrics-bind-address'];
  if (address !== 'off') {
    await serve({ ...address, metricsPath: '/metrics' }, metrics, manager).catch((cause: unknown) => {
      throw new UsageError(`--metrics-bind-address: ${messageOf(cause)}`, { cause });
    });
  }
  log.info('starting', { version: VERSION, controllers: flags.controllers.join(), server: connection.server.origin });
  for (const { flag, why } of ignored) log.info('this flag has no effect', { flag, why });
  await manager.run(stopping);
  connection.close();
  return 0;
}

export const run: Command = {
  usage: 'run',
  describe: 'Run controllers against a cluster',
  flags: {
    Process: PROCESS_FLAGS,
    Connection: CONNECTION_FLAGS,
    'Leader election': ELECTION_FLAGS,
    ...BUILT_IN_FLAGS,
    'From kube-controller-manager': UPSTREAM_FLAGS,
  },
  run: runControllers,
};
