import type { Sample } from '../../pkg/observability/metrics.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { TRIGGERS, type Grow, type GrowthDecision } from './decide.ts';

export interface GrowthMetrics {
  grown(trigger: Grow['trigger'], bytes: number): void;
  decided(key: string, decision: GrowthDecision): void;
}

/** No label names a claim, since tenants decide how many there are. Events and `doctor` name them. */
export function growthMetrics({ metrics, signal }: Context, countClaims: () => number): GrowthMetrics {
  const growths = metrics.counter('volume_controllers_autogrow_growths_total', 'Requests that autogrow raised.', [
    'trigger',
  ]);
  const bytes = metrics.counter(
    'volume_controllers_autogrow_added_bytes_total',
    'What autogrow has added to requests.',
  );
  for (const trigger of TRIGGERS) growths.inc({ trigger }, 0);
  const fullSoon = new Map<string, string>();
  metrics.gauge(
    'volume_controllers_autogrow_claims',
    'Bound claims that have opted in to autogrow.',
    [],
    () => [[{}, countClaims()]],
    signal,
  );
  metrics.gauge(
    'volume_controllers_autogrow_full_soon',
    'Claims that are 95% full, or will be full within the hour, and cannot be grown now.',
    ['reason'],
    () => [[{}, 0], ...Array.from(fullSoon.values(), (reason): Sample => [{ reason }, 1])],
    signal,
  );
  return {
    grown(trigger, added) {
      growths.inc({ trigger });
      bytes.inc(added);
    },
    decided(key, { isFullSoon, wait }) {
      if (isFullSoon && wait) fullSoon.set(key, wait.reason);
      else fullSoon.delete(key);
    },
  };
}
