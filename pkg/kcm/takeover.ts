import { ApiError, isTransient } from '../kube/errors.ts';
import { isInTreeAttachable } from '../model/disk.ts';
import { Volumes } from '../model/kinds.ts';
import { EVENTS } from '../model/resources.ts';
import type { WireEvent } from '../model/wire.ts';
import type { Controller } from '../runtime/controller.ts';
import type { Precondition } from '../runtime/precondition.ts';
import { sleep } from '../time/waiting.ts';
import { hasUpstream, interlockName } from './names.ts';

/** What the chart's policy answers to a probe. */
const IN_FORCE = 'the interlock is in force';
/** Each API server loads a new policy within a second or so, and a write that it has admitted must still land. */
const SETTLE_MS = 3000;

/** A policy can exist and not be enforced, so this asks the API server for a dry run that the policy refuses. */
function interlockInForce(policy: string, namespace: string): Precondition {
  const probe: WireEvent = { metadata: { namespace, name: `${policy}-probe` }, involvedObject: { namespace } };
  let wasInForce = false;
  return {
    isContinuous: true,
    async check({ client, clock, signal }) {
      const refusal = await client.create(EVENTS, probe, { dryRun: true }).then(
        () => undefined,
        (error: unknown) => {
          if (!(error instanceof ApiError) || isTransient(error)) throw error;
          return error.message;
        },
      );
      const isInForce = refusal?.includes(IN_FORCE) ?? false;
      if (isInForce && !wasInForce) await sleep(clock, SETTLE_MS, signal);
      signal?.throwIfAborted();
      wasInForce = isInForce;
      if (isInForce) return undefined;
      const why = `the admission policy ${policy} is not seen to be in force${refusal ? `: ${refusal}` : ''}`;
      return { reason: 'InterlockNotInForce', why };
    },
  };
}

export const inTreeRefusal = (what: string): string =>
  `takeover is refused, because ${what} is an in-tree iSCSI or Fibre Channel disk: after a hand-back, ` +
  'kube-controller-manager could report it on the wrong node. Switch its attach-detach controller off instead';

/** Checked only until it first passes. By then the built-in controller is shut out, so stopping would leave nobody to attach. */
function noInTreeVolumes(): Precondition {
  let hasPassed = false;
  return {
    readsCaches: true,
    check({ caches }) {
      const volumes = hasPassed ? [] : [...caches.of(Volumes).cache.store.values()];
      const found = volumes.find(({ disk }) => disk !== undefined && isInTreeAttachable(disk));
      hasPassed = !found;
      return Promise.resolve(found && { reason: 'InTreeVolumes', why: inTreeRefusal(`volume ${found.name}`) });
    },
  };
}

/** The same controller, for a cluster where only the chart's admission policy stops its built-in counterpart. */
export function forTakeover(controller: Controller, namespace: string): Controller {
  const { name, preconditions = [] } = controller;
  // With no built-in counterpart, there is nobody to shut out.
  if (!hasUpstream(name)) return controller;
  const inTree = name === 'attach-detach' ? [noInTreeVolumes()] : [];
  return {
    ...controller,
    preconditions: [...preconditions, interlockInForce(interlockName(name), namespace), ...inTree],
    standsDown: true,
  };
}
