import type { Client } from '../kube/client.ts';
import { isForbidden } from '../kube/errors.ts';
import {
  ATTACHMENT_FIELDS,
  authorOf,
  isUpstreamManager,
  UPSTREAM_MANAGER,
  VOLUME_FIELDS,
  type OwnField,
} from '../model/authorship.ts';
import { isLive, leaseTimes } from '../model/lease.ts';
import { keyOf, metaOf, timeOf } from '../model/meta.ts';
import { PRODUCT } from '../model/names.ts';
import { hasEnded } from '../model/pod.ts';
import * as api from '../model/resources.ts';
import type { WireLease, WireObject, WirePod } from '../model/wire.ts';
import { controllersIn } from './controllers-flag.ts';
import { UPSTREAM_LEASE } from './lease.ts';
import { EXCLUSIVE_CONTROLLERS, interlockName, type Exclusive } from './names.ts';
import type { Evidence, Write } from './verdict.ts';

const SYSTEM = 'kube-system';
export const POLICY_BINDINGS: api.Resource = {
  apiVersion: 'admissionregistration.k8s.io/v1',
  kind: 'ValidatingAdmissionPolicyBinding',
  plural: 'validatingadmissionpolicybindings',
};
/** Allows for a clock that differs from the Lease holder's. */
export const SKEW_MS = 30_000;

/**
 * The fields whose managedFields entry only the one controller writes, so that the entry's time is that controller's.
 * The entries for a Node's status and a volume's spec get a new time from the node lifecycle and protection controllers
 * too, and a tenant can forge the managedFields of a claim.
 */
const WITNESSES = new Map<api.Resource, { controller: Exclusive; field: OwnField; what: string }>([
  [api.PERSISTENT_VOLUMES, { controller: 'pv-binder', field: VOLUME_FIELDS.phase, what: 'the status of volume' }],
  [api.VOLUME_ATTACHMENTS, { controller: 'attach-detach', field: ATTACHMENT_FIELDS.attacher, what: 'attachment' }],
]);

export function unlessForbidden(error: unknown): undefined {
  if (!isForbidden(error)) throw error;
  return undefined;
}

/** Keeps the latest write of each controller among the objects that it is shown. */
export class Writes {
  static readonly resources = [...WITNESSES.keys()];
  readonly theirs: Partial<Record<Exclusive, Write>> = {};
  readonly ours: Partial<Record<Exclusive, Write>> = {};

  see(resource: api.Resource, wire: WireObject): void {
    const witness = WITNESSES.get(resource);
    const author = witness && authorOf(wire, witness.field);
    if (!author || !(author.manager === PRODUCT || isUpstreamManager(author.manager))) return;
    const latest = author.manager === PRODUCT ? this.ours : this.theirs;
    if (author.at > (latest[witness.controller]?.at ?? 0))
      latest[witness.controller] = { at: author.at, what: `${witness.what} ${keyOf(metaOf(wire))}` };
  }
}

const isHeld = (lease: WireLease, now: number): boolean => isLive(leaseTimes(lease), now, SKEW_MS);

function instancesIn(pod: WirePod): Evidence['instances'] {
  if (hasEnded(pod.status)) return [];
  return (pod.spec?.containers ?? [])
    .map(({ name, command = [], args = [] }) => ({ name, line: [...command, ...args] }))
    .filter(({ name, line }) => name === UPSTREAM_MANAGER || /(^|\/)kube-controller-manager$/.test(line[0] ?? ''))
    .map(({ line }) => ({ pod: keyOf(metaOf(pod)), items: controllersIn(line) }));
}

export async function readInstances(client: Client): Promise<Evidence['instances']> {
  const instances: Evidence['instances'][number][] = [];
  await client
    .each(api.PODS, { namespace: SYSTEM }, (pod) => instances.push(...instancesIn(pod)))
    .catch(unlessForbidden);
  return instances;
}

async function readInterlocks(client: Client): Promise<Evidence['interlockedSince']> {
  const since: Partial<Record<Exclusive, number>> = {};
  for (const name of EXCLUSIVE_CONTROLLERS) {
    const binding = await client.get(POLICY_BINDINGS, { name: interlockName(name) }).catch(unlessForbidden);
    since[name] = timeOf(binding?.metadata?.creationTimestamp);
  }
  return since;
}

/** All of the evidence but the interlock, which an upgrade may be about to remove. */
export async function readOwnState(client: Client, { theirs, ours }: Writes, now: number): Promise<Evidence> {
  const [lease, instances] = await Promise.all([
    client.get<WireLease>(api.LEASES, UPSTREAM_LEASE).catch(unlessForbidden),
    readInstances(client),
  ]);
  const leaderSince = lease && isHeld(lease, now) ? timeOf(lease.spec?.acquireTime) : undefined;
  return { instances, lease, leaderSince, theirs, ours };
}

export async function readEvidence(client: Client, writes: Writes, now: number): Promise<Evidence> {
  const [evidence, interlockedSince] = await Promise.all([readOwnState(client, writes, now), readInterlocks(client)]);
  return { ...evidence, interlockedSince };
}
