import type { OwnerKind } from '../../pkg/findings/finding.ts';
import * as api from '../../pkg/model/resources.ts';

export type TargetKind = 'pod' | 'pvc' | 'pv' | 'node' | 'namespace' | OwnerKind;

export interface Target {
  readonly kind: TargetKind;
  readonly name: string;
  /** Empty for a volume, a node or a namespace. */
  readonly namespace: string;
}

export const namespaceOf = ({ kind, name, namespace }: Target): string => (kind === 'namespace' ? name : namespace);

export const TARGET_KINDS = {
  pod: { resource: api.PODS, short: ['po'], namespaced: true },
  pvc: { resource: api.PERSISTENT_VOLUME_CLAIMS, short: ['pvc', 'pvcs'], namespaced: true },
  pv: { resource: api.PERSISTENT_VOLUMES, short: ['pv', 'pvs'], namespaced: false },
  node: { resource: api.NODES, short: ['no'], namespaced: false },
  statefulset: { resource: api.STATEFUL_SETS, short: ['sts'], namespaced: true },
  deployment: { resource: api.DEPLOYMENTS, short: ['deploy'], namespaced: true },
  job: { resource: api.JOBS, short: [], namespaced: true },
  namespace: { resource: api.NAMESPACES, short: ['ns'], namespaced: false },
} satisfies Record<TargetKind, { resource: api.Resource; short: string[]; namespaced: boolean }>;
