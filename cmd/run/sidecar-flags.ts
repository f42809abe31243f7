import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Settings } from '../../controllers/registry.ts';
import type { BackoffPolicy } from '../../pkg/time/backoff.ts';
import { boolean, duration, listenAddress, namespaceName, oneOf, positiveDuration } from '../flags.ts';
import { readFlags, text, UsageError, wholeNumber, type Arguments, type FlagTable } from '../flags.ts';
import { featureGates } from './feature-gates.ts';
import { PROCESS_FLAGS } from './flags.ts';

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
  timeout: {
    describe: 'The deadline of a CSI call; else 15s for csi-attacher, 10s for expand, 2m for volume-manager',
    parse: positiveDuration,
  },
  'retry-interval-start': { describe: 'The pause after a call first fails; else 1s', parse: positiveDuration },
  'retry-interval-max': {
    describe: 'The longest pause between calls; else 30s for csi-attacher, 5m for expand',
    parse: positiveDuration,
  },
  'worker-threads': {
    describe: 'Attaches at once, and as many detaches; a node that has none in progress may always start one',
    parse: wholeNumber(1),
    default: '10',
  },
  'default-fstype': { describe: 'The file system to publish a volume with if it names none', parse: text, default: '' },
  'reconcile-sync': {
    describe: 'How often attachments are checked against ListVolumes',
    parse: positiveDuration,
    default: '1m',
  },
  'max-entries': { describe: 'Volumes in a page of ListVolumes; 0 for all', parse: wholeNumber(0), default: '0' },
  workers: { describe: 'Claims that are resized at once', parse: wholeNumber(1), default: '10' },
  'handle-volume-inuse-error': {
    describe: 'When a driver refuses to grow a volume in use, wait for its pods to go',
    parse: boolean,
    default: 'true',
  },
  'extra-modify-metadata': {
    describe: 'Add the names of the claim and the volume to the parameters of a modification',
    parse: boolean,
    default: 'false',
  },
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
  ...ignoring('this is not a Go program', { automaxprocs: boolean }),
  ...ignoring('Leases keep the labels that they have', { 'leader-election-labels': text }),
  ...ignoring('the kubeconfig names the server', {
    master(given) {
      if (given) throw new Error('not supported; name the server in a kubeconfig');
    },
  }),
};

const GATES = {
  'feature-gates': {
    describe: 'VolumeAttributesClass and PersistentVolumeClaimUnusedSinceTime are honoured, as Name=true or Name=false',
    parse: featureGates,
    default: '',
  },
} as const satisfies FlagTable;

export const SIDECAR_FLAGS: FlagTable = { ...SYNONYMS, ...GATES, ...IGNORED };

/** `expand` has a meaning without a driver, so only csi-attacher implies one. The socket itself may come later. */
function impliesUsualSocket(args: Arguments, exists: (path: string) => boolean): boolean {
  if (args['csi-address'] !== undefined) return false;
  const { controllers } = readFlags({ controllers: PROCESS_FLAGS.controllers }, args);
  return controllers.includes('csi-attacher') && exists(dirname(USUAL_SOCKET));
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

export function sidecarOptions(args: Arguments): Pick<Settings, 'attacher' | 'resizer' | 'claimProtection'> {
  const gates = readFlags(GATES, args)['feature-gates'].set;
  const flags = readFlags(CSI_FLAGS, args);
  const own = readFlags(
    { 'backoff-initial': sameAs('', positiveDuration), 'backoff-max': sameAs('', positiveDuration) },
    args,
  );
  const start = flags['retry-interval-start'] ?? own['backoff-initial'];
  const max = flags['retry-interval-max'] ?? own['backoff-max'];
  if (start && max && max < start)
    throw new UsageError('--retry-interval-max must not be shorter than --retry-interval-start');
  const backoff = (defaultMaxMs: number): BackoffPolicy => {
    const initialMs = start ?? 1000;
    return { initialMs, maxMs: max ?? Math.max(initialMs, defaultMaxMs) };
  };
  return {
    attacher: {
      timeoutMs: flags.timeout ?? 15_000,
      backoff: backoff(30_000),
      workers: flags['worker-threads'],
      defaultFsType: flags['default-fstype'],
      listEveryMs: flags['reconcile-sync'],
      maxEntries: Math.min(flags['max-entries'], 2 ** 31 - 1),
    },
    resizer: {
      timeoutMs: flags.timeout ?? 10_000,
      backoff: backoff(300_000),
      workers: flags.workers,
      handleInUse: flags['handle-volume-inuse-error'],
      extraModifyMetadata: flags['extra-modify-metadata'],
      ignoresAttributesClasses: gates.VolumeAttributesClass === false,
    },
    claimProtection: { addsUnused: gates.PersistentVolumeClaimUnusedSinceTime },
  };
}
