import type { Labels, Metrics } from '../../pkg/observability/metrics.ts';

/** Prometheus' default buckets, which external-provisioner uses. */
const BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

function operation(metrics: Metrics, prefix: string, what: string, labelNames: readonly string[]) {
  const total = metrics.counter(`${prefix}_total`, `Volumes that were ${what}.`, labelNames);
  const failed = metrics.counter(`${prefix}_failed_total`, `Times that a volume could not be ${what}.`, labelNames);
  const help = `Time in which a volume was ${what}, without failed attempts.`;
  const duration = metrics.histogram(`${prefix}_duration_seconds`, help, labelNames, BUCKETS);
  return {
    failed: (labels: Labels) => failed.inc(labels),
    succeeded(labels: Labels, ms: number): void {
      total.inc(labels);
      duration.observe(labels, ms / 1000);
    },
  };
}

export const provisionerMetrics = (metrics: Metrics) => ({
  provision: operation(metrics, 'controller_persistentvolumeclaim_provision', 'provisioned', ['class', 'source']),
  delete: operation(metrics, 'controller_persistentvolume_delete', 'deleted', ['class']),
  possibleLeaks: metrics.counter(
    'volume_controllers_possible_leaks_total',
    'Disks that may exist with no volume, and that the provisioner cannot find or must not delete.',
  ),
});

export type ProvisionerMetrics = ReturnType<typeof provisionerMetrics>;
