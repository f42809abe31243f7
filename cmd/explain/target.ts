import * as api from '../../pkg/model/resources.ts';
import { UsageError } from '../flags.ts';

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

const FORMS = 'pod/NAME, pvc/NAME, pv/NAME or node/NAME';

function kindOf(spelling: string): TargetKind {
  // kubectl also takes a version and an empty group, as in `pods.v1.`
  const word = spelling.toLowerCase().replace(/(\.v1)?\.?$/, '');
  const found = (Object.keys(TARGET_KINDS) as TargetKind[]).find((kind) => {
    const { resource, short } = TARGET_KINDS[kind];
    return [resource.kind.toLowerCase(), resource.plural, ...short].includes(word);
  });
  if (!found) throw new UsageError(`cannot explain a ${JSON.stringify(spelling)}; give ${FORMS}`);
  return found;
}

/** Reads `KIND/NAME` or `KIND NAME`. */
export function parseTarget(first: string | undefined, second: string | undefined): Omit<Target, 'namespace'> {
  if (!first) throw new UsageError(`name what to explain: ${FORMS}`);
  const [spelling = '', ...names] = [...first.split('/'), ...(second === undefined ? [] : [second])];
  const kind = kindOf(spelling);
  const [name] = names;
  if (!name || names.length > 1 || name.includes('/'))
    throw new UsageError(`name exactly one object, as ${kind}/NAME or ${kind} NAME`);
  return { kind, name };
}
