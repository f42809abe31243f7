import { hash } from 'node:crypto';
import type { Call } from '../../pkg/csi/driver.ts';
import type { Client } from '../../pkg/kube/client.ts';
import type { Kind } from '../../pkg/model/kinds.ts';
import { CsiNodes } from '../../pkg/model/kinds.ts';
import { fromBytes, tryParseQuantity } from '../../pkg/model/quantity.ts';
import type { WireObject, WireStorageCapacity } from '../../pkg/model/wire.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { BackoffPolicy } from '../../pkg/time/backoff.ts';
import { byPool, capacityLabels, decideCapacity, poolsOf } from './decide-capacity.ts';
import type { Capacity, CapacityAction, Pool } from './decide-capacity.ts';
import { isWithin } from './decide-topology.ts';
import type { Provisioner } from './provisioner.ts';
import { LabelledNodes, ProvisionerClasses } from './view.ts';

export interface CapacityOptions {
  readonly namespace: string;
  readonly podName: string;
  /** How many controllers up from the pod the objects' owner is; -1 for none. */
  readonly ownerLevel: number;
  readonly pollMs: number;
  readonly workers: number;
  readonly withImmediateBinding: boolean;
}

const REPLAN_DELAY_MS = 100;

type OwnerReference = NonNullable<NonNullable<WireObject['metadata']>['ownerReferences']>[number];

/** The last owner is not read, so level 1 needs only the right to get the pod. */
async function findOwner(client: Client, { namespace, podName, ownerLevel }: CapacityOptions): Promise<OwnerReference> {
  let owner = { apiVersion: 'v1', kind: 'Pod', name: podName, uid: '' };
  for (let level = 0; level < ownerLevel || !owner.uid; level++) {
    const { apiVersion, kind, name } = owner;
    const found = await client.get({ apiVersion, kind, plural: `${kind.toLowerCase()}s` }, { namespace, name });
    if (!found) throw new Error(`${kind} ${namespace}/${name}, which is to own the capacities, does not exist`);
    const { uid = '', ownerReferences } = found.metadata ?? {};
    const next = ownerLevel === 0 ? { ...owner, uid } : ownerReferences?.find(({ controller }) => controller);
    if (!next)
      throw new Error(`${kind} ${name} has no controller, so --capacity-ownerref-level=${ownerLevel} is too high`);
    owner = { apiVersion: next.apiVersion, kind: next.kind, name: next.name, uid: next.uid };
  }
  return { ...owner, controller: true };
}

const sizeOf = (bytes: string | undefined): string => fromBytes(BigInt(bytes ?? 0)).text;
const isSameSize = (a: string | undefined, b: string | undefined): boolean =>
  tryParseQuantity(a)?.nanos === tryParseQuantity(b)?.nanos;

/** Publishes a CSIStorageCapacity for each class and topology segment, for the scheduler. */
export function trackCapacity(
  context: Context,
  { driver, call, kind, backoff }: { driver: string; call: Call; kind: Kind<Capacity>; backoff: BackoffPolicy },
  options: CapacityOptions,
) {
  const capacities = context.cachedClient(kind);
  const cluster = {
    driver,
    classes: context.cachedClient(ProvisionerClasses),
    nodes: context.cachedClient(LabelledNodes),
    csiNodes: context.cachedClient(CsiNodes),
  };
  const measured = new Set<string>();
  let pools = new Map<string, Pool>();
  let owner: OwnerReference | undefined;

  async function publish(key: string, { storageClass, segment }: Pool, known: WireStorageCapacity | undefined) {
    if (options.ownerLevel >= 0) owner ??= await findOwner(context.client, options);
    const request = { parameters: storageClass.parameters, accessibleTopology: { segments: segment } };
    const { availableCapacity, maximumVolumeSize: largest } = await call('GetCapacity', request);
    const sizes = { capacity: sizeOf(availableCapacity), maximumVolumeSize: largest && sizeOf(largest.value) };
    if (!known) {
      // The name follows from the pool, so a create whose reply was lost makes no second object.
      const name = `csisc-${hash('sha256', `${driver} ${key}`).slice(0, 20)}`;
      const labels = capacityLabels(driver);
      return capacities.create<WireStorageCapacity>({
        metadata: { namespace: options.namespace, name, labels, ownerReferences: owner && [owner] },
        storageClassName: storageClass.name,
        nodeTopology: { matchLabels: segment },
        ...sizes,
      });
    }
    let owners = known.metadata?.ownerReferences ?? [];
    const isOwned = !owner || owners.some(({ uid }) => uid === owner?.uid);
    const isCurrent =
      isSameSize(known.capacity, sizes.capacity) && isSameSize(known.maximumVolumeSize, sizes.maximumVolumeSize);
    if (isOwned && isCurrent) return undefined;
    // An object can have only one controller.
    if (owner && !isOwned) owners = [...owners.filter(({ controller }) => !controller), owner];
    return capacities.replace({ ...known, ...sizes, metadata: { ...known.metadata, ownerReferences: owners } });
  }

  const loop = context.loop<CapacityAction>({
    name: 'csistoragecapacity',
    workers: options.workers,
    backoff,
    decide: (key) => decideCapacity({ pools, capacities, measured }, key),
    async apply(action) {
      if (action.kind === 'remove-capacity') return capacities.delete(action.capacity);
      // Marked first, so that a change during the call leads to another.
      measured.add(action.key);
      await publish(action.key, action.pool, action.capacity?.whole).catch((error: unknown) => {
        measured.delete(action.key);
        throw error;
      });
    },
  });
  function remeasure(key: string): void {
    measured.delete(key);
    loop.add(key);
  }

  let isPlanned = false;
  /** Nodes join in bursts, and each plan is a pass over all of them. */
  function replan(): void {
    if (isPlanned) return;
    isPlanned = true;
    context.clock.after(REPLAN_DELAY_MS, plan);
  }
  function plan(): void {
    const before = pools;
    isPlanned = false;
    pools = poolsOf(cluster, options.withImmediateBinding);
    for (const key of [...before.keys(), ...pools.keys()])
      if (before.get(key)?.storageClass !== pools.get(key)?.storageClass) remeasure(key);
  }
  plan();
  cluster.classes.onChange(replan);
  capacities.onChange((_capacity, before, after) => {
    for (const pool of [before?.pool, after?.pool]) if (pool) loop.add(pool);
  });
  loop.addBacklog([...capacities.values()].flatMap(({ pool }) => pool ?? []));
  context.every(options.pollMs, 'poll capacities', () => Promise.resolve([...pools.keys()].forEach(remeasure)));

  const gauge = (name: string, help: string, read: () => number): void =>
    context.metrics.gauge(`csistoragecapacities_${name}`, help, [], () => [[{}, read()]], context.signal);
  const published = (): number => [...pools.keys()].filter((key) => capacities.by(byPool, key, 1).length).length;
  gauge('desired_goal', 'CSIStorageCapacity objects that should exist.', () => pools.size);
  gauge('desired_current', 'Those of them that exist.', published);
  gauge(
    'obsolete',
    'Those that exist and are to be deleted.',
    () => [...capacities.values()].filter(({ pool }) => pool).length - published(),
  );

  const changed: Provisioner['capacityChanged'] = (className, where) => {
    for (const [key, { storageClass, segment }] of pools) {
      // Classes often share their storage, so all those in the disk's place are affected.
      const isHere = where?.some(({ segments = {} }) => isWithin(segments, segment) || isWithin(segment, segments));
      if (where?.length ? isHere : storageClass.name === className) remeasure(key);
    }
  };
  return { changed, replan };
}
