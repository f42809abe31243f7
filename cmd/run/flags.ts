import { randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { createSecureContext } from 'node:tls';
import { podNamespace } from '../../pkg/kube/kubeconfig.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { LOG_FORMATS, LOG_LEVELS } from '../../pkg/observability/log.ts';
import type { KeyPairFiles } from '../../pkg/observability/secure-serving.ts';
import type { ElectionSettings } from '../../pkg/runtime/lease-lock.ts';
import type { BackoffPolicy } from '../../pkg/time/backoff.ts';
import {
  boolean,
  listenAddress,
  namespaceName,
  oneOf,
  positiveDuration,
  text,
  UsageError,
  type FlagTable,
  type Values,
} from '../../pkg/flags/flags.ts';
import { DEFAULT_CONTROLLERS, selectControllers } from './selection.ts';

/** A shorter claim would run out between two renewals. */
const MIN_CLAIM_MS = 10_000;

export const PROCESS_FLAGS = {
  controllers: {
    describe: 'Controllers to run; * stands for the default ones and -name leaves one out',
    parse: selectControllers,
    default: DEFAULT_CONTROLLERS.join(),
  },
  'installed-controllers': {
    describe: 'The controllers that other processes of this installation run, for the flag that an alarm gives',
    parse: selectControllers,
  },
  takeover: {
    describe:
      "Shut the built-in controllers out through the chart's admission policies, and write only while that holds",
    parse: boolean,
    default: 'false',
  },
  'takeover-claim-duration': {
    describe: 'How long the built-in controllers stay shut out once no replica of ours could work; at least 10s',
    parse(value: string) {
      const ms = positiveDuration(value);
      if (ms < MIN_CLAIM_MS) throw new Error('must be at least 10s');
      return ms;
    },
    default: '30s',
  },
  'metrics-bind-address': {
    describe: 'Where to serve /metrics, /healthz and /readyz; 0 for nowhere',
    parse: listenAddress,
    default: ':8080',
  },
  'metrics-tls-cert-file': {
    describe: 'Serve over TLS with this certificate, and give the metrics only to callers whom RBAC allows',
    parse: text,
  },
  'metrics-tls-private-key-file': { describe: "That certificate's key", parse: text },
  'log-level': { describe: LOG_LEVELS.join(', '), parse: oneOf(LOG_LEVELS), default: 'info' },
  'log-format': { describe: LOG_FORMATS.join(', '), parse: oneOf(LOG_FORMATS), default: 'json' },
  'backoff-initial': {
    describe: 'The pause after an operation first fails; it doubles each time',
    parse: positiveDuration,
    default: '500ms',
  },
  'backoff-max': { describe: 'The longest pause between attempts', parse: positiveDuration, default: '2m2s' },
  'dry-run': { describe: 'Log what would be done; take no Lease and write nothing', parse: boolean, default: 'false' },
  'dry-run-grace-period': {
    describe: 'How long an action may stay outstanding before it counts as a divergence',
    parse: positiveDuration,
    default: '1m',
  },
} as const satisfies FlagTable;

export const ELECTION_FLAGS = {
  'leader-elect': { describe: "Act only while holding the controller's Lease", parse: boolean, default: 'true' },
  'leader-elect-lease-duration': {
    describe: 'How long a standby waits after the last renewal',
    parse: positiveDuration,
    default: '15s',
  },
  'leader-elect-renew-deadline': {
    describe: 'How long a leader keeps acting without a renewal',
    parse: positiveDuration,
    default: '10s',
  },
  'leader-elect-retry-period': { describe: 'The pause between renewals', parse: positiveDuration, default: '2s' },
  'leader-elect-resource-namespace': {
    describe: "The namespace of the Leases; else the pod's, else kube-system (default for a sidecar's Lease)",
    parse: namespaceName,
  },
} as const satisfies FlagTable;

export function backoffFrom(flags: Values<typeof PROCESS_FLAGS>): BackoffPolicy {
  const { 'backoff-initial': initialMs, 'backoff-max': maxMs } = flags;
  if (maxMs < initialMs) throw new UsageError('--backoff-max must not be shorter than --backoff-initial');
  return { initialMs, maxMs };
}

export function keyPairFrom(flags: Values<typeof PROCESS_FLAGS>): KeyPairFiles | undefined {
  const { 'metrics-tls-cert-file': certFile, 'metrics-tls-private-key-file': keyFile } = flags;
  const both = '--metrics-tls-cert-file and --metrics-tls-private-key-file';
  if (certFile === undefined && keyFile === undefined) return undefined;
  if (!certFile || !keyFile) throw new UsageError(`${both} go together`);
  try {
    createSecureContext({ cert: readFileSync(certFile), key: readFileSync(keyFile) });
  } catch (cause) {
    throw new UsageError(`${both}: ${messageOf(cause)}`, { cause });
  }
  return { certFile, keyFile };
}

export function electionFrom(
  flags: Values<typeof ELECTION_FLAGS>,
  fallbackNamespace = 'kube-system',
): ElectionSettings {
  const {
    'leader-elect-lease-duration': leaseDurationMs,
    'leader-elect-renew-deadline': renewDeadlineMs,
    'leader-elect-retry-period': retryPeriodMs,
  } = flags;
  if (leaseDurationMs <= renewDeadlineMs)
    throw new UsageError('--leader-elect-lease-duration must be longer than --leader-elect-renew-deadline');
  if (renewDeadlineMs <= 1.2 * retryPeriodMs)
    throw new UsageError('--leader-elect-renew-deadline must be more than 1.2 times --leader-elect-retry-period');
  const namespace = flags['leader-elect-resource-namespace'] ?? podNamespace(process.env) ?? fallbackNamespace;
  return { identity: `${hostname()}_${randomUUID()}`, namespace, leaseDurationMs, renewDeadlineMs, retryPeriodMs };
}
