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
  /** Why a Deployment's ReplicaSet cannot create pods. The other kinds tell only in events. */
  readonly failure?: string;
}

const projectReplicated = (wire: WireStatefulSet | WireDeployment): Owner => ({
  ...metaOf(wire),
  selector: wire.spec?.selector,
  pods: wire.status?.replicas ?? 0,
  wanted: wire.spec?.replicas ?? 1,
});

export const StatefulSets: Kind<Owner> = { resource: api.STATEFUL_SETS, project: projectReplicated };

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
    const { active = 0, succeeded = 0, conditions = [] } = wire.status ?? {};
    const hasEnded = conditions.some(({ type, status }) => ['Complete', 'Failed'].includes(type) && status === 'True');
    // With no count of completions, the first pod to succeed ends the Job.
    const remaining = (completions ?? (succeeded ? 0 : parallelism)) - succeeded;
    return {
      ...metaOf(wire),
      selector,
      pods: active,
      wanted: suspend || hasEnded ? 0 : Math.min(parallelism, remaining),
    };
  },
};
