import * as api from '../../pkg/model/resources.ts';

export type TargetKind = 'pod' | 'pvc' | 'pv' | 'node';

export interface Target {
  readonly kind: TargetKind;
  readonly name: string;
  /** Empty for a volume or a node. */
  readonly namespace: string;
}

export const TARGET_KINDS = {
  pod: { resource: api.PODS, short: ['po'], namespaced: true },
  pvc: { resource: api.PERSISTENT_VOLUME_CLAIMS, short: ['pvc', 'pvcs'], namespaced: true },
  pv: { resource: api.PERSISTENT_VOLUMES, short: ['pv', 'pvs'], namespaced: false },
  node: { resource: api.NODES, short: ['no'], namespaced: false },
} satisfies Record<TargetKind, { resource: api.Resource; short: string[]; namespaced: boolean }>;
