import { timeOf } from '../model/meta.ts';

/** An adverse condition that a driver reports, in the status fields that Kubernetes 1.37 added as alpha. */
export interface HealthCondition {
  /** The pod's volume, or the node's driver. Empty on a claim. */
  readonly subject: string;
  readonly status: string;
  readonly text: string;
  readonly since: number | undefined;
}

interface WireCondition {
  name?: string;
  status?: string;
  reason?: string;
  message?: string;
  lastTransitionTime?: string;
}

/** An entry is a condition itself, or has a list of them. */
export interface WireHealth extends WireCondition {
  conditions?: WireCondition[];
  healthConditions?: WireCondition[];
}

const NONE: readonly HealthCondition[] = [];

export function healthOf(entries: WireHealth | WireHealth[] | undefined): readonly HealthCondition[] {
  if (!entries) return NONE;
  return [entries].flat().flatMap((entry) =>
    (entry.healthConditions ?? entry.conditions ?? [entry]).flatMap(
      ({ status, reason, message, lastTransitionTime }) => {
        const text = [reason, message].filter(Boolean).join(': ');
        return status ? { subject: entry.name ?? '', status, text, since: timeOf(lastTransitionTime) } : [];
      },
    ),
  );
}
