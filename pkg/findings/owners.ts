import type { Kind } from '../model/kinds.ts';
import { metaOf, type Meta } from '../model/meta.ts';
import * as api from '../model/resources.ts';
import type { LabelSelector, WireDeployment, WireJob, WireStatefulSet } from '../model/wire.ts';

/** A StatefulSet, Deployment or Job. */
export interface Owner extends Meta {
  readonly selector: LabelSelector | undefined;
  /** How many pods it has now, and how many it should have. */
  readonly pods: number;
  readonly wanted: number;
  /** How many of them are ready, which is the figure that kubectl shows. */
  readonly ready: number;
  /** The object that controls it in turn, such as an operator's, as `Kind name`. */
  readonly managedBy?: string;
  /** A StatefulSet with `whenScaled: Delete`. */
  readonly deletesScaledClaims?: boolean;
  readonly firstOrdinal?: number;
  /** Why a Deployment's ReplicaSet cannot create pods. The other kinds tell only in events. */
  readonly failure?: string;
}

function managerOf({ metadata }: WireStatefulSet | WireDeployment): string | undefined {
  const owner = metadata?.ownerReferences?.find(({ controller }) => controller);
  return owner && `${owner.kind} ${owner.name}`;
}

const projectReplicated = (wire: WireStatefulSet | WireDeployment): Owner => ({
  ...metaOf(wire),
  selector: wire.spec?.selector,
  pods: wire.status?.replicas ?? 0,
  wanted: wire.spec?.replicas ?? 1,
  ready: wire.status?.readyReplicas ?? 0,
  managedBy: managerOf(wire),
});

export const StatefulSets: Kind<Owner> = {
  resource: api.STATEFUL_SETS,
  project: (wire: WireStatefulSet) => ({
    ...projectReplicated(wire),
    deletesScaledClaims: wire.spec?.persistentVolumeClaimRetentionPolicy?.whenScaled === 'Delete',
    firstOrdinal: wire.spec?.ordinals?.start,
  }),
};

export const Deployments: Kind<Owner> = {
  resource: api.DEPLOYMENTS,
  project: (wire: WireDeployment) => ({
    ...projectReplicated(wire),
    failure: wire.status?.conditions?.find(({ type, status }) => type === 'ReplicaFailure' && status === 'True')
      ?.message,
  }),
};

export const Jobs: Kind<Owner> = {
  resource: api.JOBS,
  project(wire: WireJob) {
    const { selector, parallelism = 1, completions, suspend } = wire.spec ?? {};
    const { active = 0, ready = 0, succeeded = 0, conditions = [] } = wire.status ?? {};
    const hasEnded = conditions.some(({ type, status }) => ['Complete', 'Failed'].includes(type) && status === 'True');
    // With no count of completions, the first pod to succeed ends the Job.
    const remaining = (completions ?? (succeeded ? 0 : parallelism)) - succeeded;
    return {
      ...metaOf(wire),
      selector,
      pods: active,
      ready,
      wanted: suspend || hasEnded ? 0 : Math.min(parallelism, remaining),
    };
  },
};
