import { positiveDuration, readFlags, UsageError, type Arguments, type FlagTable } from './flags.ts';

/** The flags of every controller that calls a CSI driver. Each controller has its own defaults. */
export const CALL_FLAGS = {
  timeout: {
    describe:
      'The deadline of a CSI call; else 15s for csi-attacher, 10s for expand and csi-provisioner, 2m for volume-manager',
    parse: positiveDuration,
  },
  'retry-interval-start': { describe: 'The pause after a call first fails; else 1s', parse: positiveDuration },
  'retry-interval-max': {
    describe: 'The longest pause between calls; else 30s for csi-attacher, 5m for expand and csi-provisioner',
    parse: positiveDuration,
  },
} as const satisfies FlagTable;

/** The deadline of a call and the pauses after a failed one. `--backoff-*` counts only if it was given. */
export function callOptions(args: Arguments, defaults: { timeoutMs: number; maxPauseMs: number }) {
  const fallbacks = { 'retry-interval-start': args['backoff-initial'], 'retry-interval-max': args['backoff-max'] };
  const flags = readFlags(CALL_FLAGS, { ...fallbacks, ...args });
  const { 'retry-interval-start': start, 'retry-interval-max': max } = flags;
  if (start && max && max < start)
    throw new UsageError('--retry-interval-max must not be shorter than --retry-interval-start');
  const initialMs = start ?? 1000;
  const maxMs = max ?? Math.max(initialMs, defaults.maxPauseMs);
  return { timeoutMs: flags.timeout ?? defaults.timeoutMs, backoff: { initialMs, maxMs } };
}
