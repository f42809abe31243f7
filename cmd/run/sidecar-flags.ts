import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { CALL_FLAGS } from '../../pkg/flags/csi-calls.ts';
import { GATES } from '../../pkg/flags/feature-gates.ts';
import { boolean, duration, listenAddress, namespaceName, oneOf, positiveDuration } from '../../pkg/flags/flags.ts';
import { positiveNumber, readFlags, text, wholeNumber, type Arguments, type FlagTable } from '../../pkg/flags/flags.ts';
import { PROCESS_FLAGS } from './flags.ts';
import { isOnlySidecar } from './selection.ts';

/** The sidecars' default, on which some drivers' charts rely. */
const USUAL_SOCKET = '/run/csi/socket';

/** The longest path that a unix socket's address can hold. */
const MAX_SOCKET_PATH = 107;

function socketPath(given: string): string {
  const path = given.replace(/^unix:(\/\/)?/, '');
  if (!path || /^[a-z]+:\/\//.test(path)) throw new Error(`expected a unix socket, got ${JSON.stringify(given)}`);
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH)
    throw new Error(`the path of a socket can have at most ${MAX_SOCKET_PATH} bytes`);
  return path;
}

function urlPath(given: string): string {
  if (!/^\/[^?#\s]*$/.test(given) || /^\/(healthz|readyz)(\/|$)/.test(given))
    throw new Error(`expected a path such as /metrics, got ${JSON.stringify(given)}`);
  return given;
}

export const CSI_FLAGS = {
  'csi-address': { describe: "The driver's unix socket. With it, expand grows volumes itself", parse: socketPath },
  ...CALL_FLAGS,
  'metrics-path': { describe: 'Where the metrics are served', parse: urlPath, default: '/metrics' },
} as const satisfies FlagTable;

const sameAs = <T>(ours: string, parse: (given: string) => T) => ({ describe: `As --${ours}`, ours, parse });

/** The sidecars' names for flags of our own. */
const SYNONYMS = {
  'leader-election': sameAs('leader-elect', boolean),
  'leader-election-namespace': sameAs('leader-elect-resource-namespace', (given) => given && namespaceName(given)),
  'leader-election-lease-duration': sameAs('leader-elect-lease-duration', positiveDuration),
  'leader-election-renew-deadline': sameAs('leader-elect-renew-deadline', positiveDuration),
  'leader-election-retry-period': sameAs('leader-elect-retry-period', positiveDuration),
  'http-endpoint': sameAs('metrics-bind-address', listenAddress),
  'metrics-address': sameAs('metrics-bind-address', listenAddress),
  'logging-format': sameAs('log-format', oneOf(['json', 'text'])),
};

const ignoring = (why: string, flags: Record<string, (given: string) => unknown>): FlagTable =>
  Object.fromEntries(Object.entries(flags).map(([name, parse]) => [name, { describe: why, parse, hidden: true }]));

const IGNORED: FlagTable = {
  ...ignoring('objects are checked whenever they change', { resync: duration, 'resync-period': duration }),
  ...ignoring('use --log-level', { v: wholeNumber(0), vmodule: text, 'max-grpc-log-length': text }),
  ...ignoring('logs go to standard error at once', {
    logtostderr: boolean,
    alsologtostderr: boolean,
    stderrthreshold: text,
    'log-flush-frequency': duration,
    'log-json-split-stream': boolean,
    'log-json-info-buffer-size': text,
    'log-text-split-stream': boolean,
    'log-text-info-buffer-size': text,
  }),
  ...ignoring('this is not a Go program', { automaxprocs: boolean, 'enable-pprof': boolean }),
  ...ignoring('claims that were cloned are let go as they come', { 'cloning-protection-threads': wholeNumber(0) }),
  ...ignoring('capacities share the limit of --kube-api-qps', {
    'kube-api-capacity-qps': positiveNumber,
    'kube-api-capacity-burst': wholeNumber(0),
  }),
  ...ignoring('Leases keep the labels that they have', { 'leader-election-labels': text }),
  ...ignoring('the kubeconfig names the server', {
    master(given) {
      if (given) throw new Error('not supported; name the server in a kubeconfig');
    },
  }),
};

export const SIDECAR_FLAGS: FlagTable = { ...SYNONYMS, ...GATES, ...IGNORED };

/** A sidecar that is given no address uses the usual one. Only the folder must exist: the driver may start later. */
function impliesUsualSocket(args: Arguments, exists: (path: string) => boolean): boolean {
  if (args['csi-address'] !== undefined) return false;
  const { controllers } = readFlags({ controllers: PROCESS_FLAGS.controllers }, args);
  return controllers.some(isOnlySidecar) && exists(dirname(USUAL_SOCKET));
}

/** The command line with the sidecars' flags under our names, and those of them that were given and change nothing. */
export function translateSidecarFlags(
  given: Arguments,
  exists: (path: string) => boolean = existsSync,
): { args: Arguments; ignored: { flag: string; why: string }[] } {
  const values = readFlags(SIDECAR_FLAGS, given);
  const args = { ...given };
  for (const [name, { ours }] of Object.entries(SYNONYMS))
    if (given[name] !== undefined && values[name] !== '') args[ours] = given[name];
  if (impliesUsualSocket(args, exists)) args['csi-address'] = USUAL_SOCKET;
  const ignored = Object.entries(IGNORED)
    .filter(([name]) => given[name] !== undefined)
    .map(([name, { describe }]) => ({ flag: `--${name}`, why: describe }));
  const gates = readFlags(GATES, given)['feature-gates'].ignored;
  if (gates.length) ignored.push({ flag: '--feature-gates', why: `nothing here depends on ${gates.join(', ')}` });
  return { args, ignored };
}
