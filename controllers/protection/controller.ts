import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { AttributesClasses, Claims, Pods, Volumes, type Kind } from '../../pkg/model/kinds.ts';
import { keyOf, metaOf, type Meta } from '../../pkg/model/meta.ts';
import type { WireClaim, WireVolume } from '../../pkg/model/wire.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import type { Loop } from '../../pkg/runtime/loop.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';
import * as rules from './decide.ts';
import type { Protected, ProtectionAction, ProtectionDecision } from './decide.ts';
import { podLists } from './pod-lists.ts';
import { trackUnused } from './unused.ts';

type ClaimStatus = NonNullable<WireClaim['status']>;

interface Protection<T extends Protected> {
  readonly queue: string;
  readonly objects: CachedClient<T>;
  decide(key: string): ProtectionDecision;
  /** Reads live whatever might use the object, before its finalizer goes. */
  confirm?(object: Protected): Promise<unknown>;
}

function protectionLoop<T extends Protected>(context: Context, protection: Protection<T>): Loop<ProtectionAction> {
  const { queue, objects } = protection;
  const loop = context.loop<ProtectionAction>({
    name: queue,
    workers: 16,
    decide: (key) => protection.decide(key),
    async apply({ kind, object, finalizers }, decideAgain) {
      if (kind === 'remove-finalizer') await protection.confirm?.(object);
      if (decideAgain()?.kind === kind) await objects.setFinalizers(object, finalizers);
    },
  });
  objects.onChange((object) => loop.add(keyOf(object)));
  loop.addBacklog(objects.keys());
  return loop;
}

function controller(name: string, watches: Kind<Meta>[], start: Controller['start']): Controller {
  return { name, leaseName: ownLease(name), eventSource: name, watches, start };
}

export interface ClaimProtectionOptions {
  /** Whether claims get the `Unused` condition. Undefined leaves that to the server's version. */
  readonly addsUnused: boolean | undefined;
}

export const pvcProtection = ({ addsUnused }: ClaimProtectionOptions): Controller =>
  controller('pvc-protection', [Claims, Pods], (context) => {
    const view = { claims: context.cachedClient(Claims), pods: context.cachedClient(Pods) };
    const refreshPods = podLists(context, view);
    const loop = protectionLoop(context, {
      queue: 'pvcprotection',
      objects: view.claims,
      decide: (key) => rules.decideClaimProtection(view, key),
      confirm: refreshPods,
    });
    view.pods.onChange((pod) => {
      for (const key of pod.claims) if (view.claims.get(key)?.deletedAt !== undefined) loop.add(key);
    });
    trackUnused(context, { ...view, refreshPods }, addsUnused);
  });

/** It needs no live read: the volume's own phase decides, and the patch is guarded by its version. */
export const pvProtection = controller('pv-protection', [Volumes], (context) => {
  const volumes = context.cachedClient(Volumes);
  protectionLoop(context, {
    queue: 'pvprotection',
    objects: volumes,
    decide: (name) => rules.decideVolumeProtection({ volumes }, name),
  });
});

function attributesClassesIn({ spec, status }: WireVolume | WireClaim): (string | undefined)[] {
  const { currentVolumeAttributesClassName: current, modifyVolumeStatus: next } = (status ?? {}) as ClaimStatus;
  return [spec?.volumeAttributesClassName, current, next?.targetVolumeAttributesClassName];
}

export const vacProtection = controller('vac-protection', [AttributesClasses, Volumes, Claims], (context) => {
  const view = {
    attributesClasses: context.cachedClient(AttributesClasses),
    volumes: context.cachedClient(Volumes),
    claims: context.cachedClient(Claims),
  };
  const reads = new SharedReads();
  const refreshUsers = () =>
    Promise.all([view.volumes.refreshAll<WireVolume>({}), view.claims.refreshAll<WireClaim>({})]);
  const loop = protectionLoop(context, {
    queue: 'vacprotection',
    objects: view.attributesClasses,
    decide: (name) => rules.decideAttributesClassProtection(view, name),
    async confirm({ name }) {
      // A malformed volume or claim is not in the cache, and may still name this class.
      const user = (await reads.read('users', refreshUsers))
        .flat()
        .find((wire) => attributesClassesIn(wire).includes(name));
      if (user) throw new Error(`${keyOf(metaOf(user))} names the class, and cannot be read`);
    },
  });
  view.volumes.onChange((_volume, before) => {
    if (before?.attributesClass) loop.add(before.attributesClass);
  });
  view.claims.onChange((_claim, before) => {
    for (const name of before ? rules.claimsByAttributesClass(before) : []) loop.add(name);
  });
});
