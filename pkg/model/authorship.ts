import { timeOf } from './meta.ts';
import { PRODUCT } from './names.ts';
import { isJsonObject, type WireObject } from './wire.ts';

/** The field manager of every controller in kube-controller-manager, not only of its volume controllers. */
export const UPSTREAM_MANAGER = 'kube-controller-manager';

/** k3s, MicroK8s and MicroShift run the whole control plane as one program, whose name is then the field manager. */
export const ALL_IN_ONE_MANAGERS = ['k3s', 'kubelite', 'microshift'];

export const isUpstreamManager = (manager = ''): boolean =>
  manager === UPSTREAM_MANAGER || ALL_IN_ONE_MANAGERS.includes(manager);

/** A field that, in kube-controller-manager, only one volume controller writes. */
export interface OwnField {
  readonly bit: number;
  /** As managedFields spell it. */
  readonly path: readonly string[];
}

const field = (index: number, ...path: string[]): OwnField => ({
  bit: 1 << index,
  path: path.map((name) => `f:${name}`),
});

export const VOLUME_FIELDS = { claimRef: field(0, 'spec', 'claimRef', 'uid'), phase: field(1, 'status', 'phase') };
export const CLAIM_FIELDS = { phase: field(0, 'status', 'phase') };
export const NODE_FIELDS = { attached: field(0, 'status', 'volumesAttached') };
export const ATTACHMENT_FIELDS = { attacher: field(0, 'spec', 'attacher') };

function covers(fieldsV1: unknown, { path }: Pick<OwnField, 'path'>): boolean {
  let level = fieldsV1;
  for (const step of path) level = isJsonObject(level) ? level[step] : undefined;
  return level !== undefined;
}

/** The bits of those fields whose present value kube-controller-manager wrote. A field belongs to whoever last changed it. */
export function setByUpstream({ metadata }: WireObject, fields: Readonly<Record<string, OwnField>>): number {
  let bits = 0;
  for (const { manager, fieldsV1 } of metadata?.managedFields ?? []) {
    if (!isUpstreamManager(manager)) continue;
    for (const own of Object.values(fields)) if (covers(fieldsV1, own)) bits |= own.bit;
  }
  return bits;
}

/** Who last changed a field. `at` is that manager's last write to the same subresource, of this field or another. */
export function authorOf(
  { metadata }: WireObject,
  own: Pick<OwnField, 'path'>,
): { manager: string; at: number } | undefined {
  const entry = metadata?.managedFields?.find(({ fieldsV1 }) => covers(fieldsV1, own));
  return entry && { manager: entry.manager ?? '', at: timeOf(entry.time) ?? 0 };
}

/** A time by which a field of the spec had its value. If nobody owns the field, that is the last write to the spec. */
export function writtenBy(wire: WireObject, own: Pick<OwnField, 'path'>): number | undefined {
  const writes = (wire.metadata?.managedFields ?? []).filter(({ subresource }) => !subresource);
  const at = authorOf(wire, own)?.at ?? writes.reduce((last, { time }) => Math.max(last, timeOf(time) ?? 0), 0);
  return at || undefined;
}

export const REQUEST_FIELD = { path: ['f:spec', 'f:resources', 'f:requests', 'f:storage'] };

export const isOurs = ({ metadata }: WireObject, own: Pick<OwnField, 'path'>): boolean =>
  metadata?.managedFields?.some(({ manager, fieldsV1 }) => manager === PRODUCT && covers(fieldsV1, own)) ?? false;

/** An empty level would mean that the manager owns that level itself, so it goes too. */
function without(level: unknown, [step, ...deeper]: readonly string[]): object | undefined {
  if (step === undefined || !isJsonObject(level)) return undefined;
  const entries = Object.entries({ ...level, [step]: without(level[step], deeper) }).filter(([, value]) => value);
  return entries.length ? Object.fromEntries(entries) : undefined;
}

/** The object's managedFields, in which we no longer own this field. */
export function withoutOurs({ metadata }: WireObject, own: Pick<OwnField, 'path'>) {
  return (metadata?.managedFields ?? []).map((entry) =>
    entry.manager === PRODUCT && covers(entry.fieldsV1, own)
      ? { ...entry, fieldsV1: without(entry.fieldsV1, own.path) ?? {} }
      : entry,
  );
}
