import { ALL_IN_ONE_MANAGERS, authorOf, UPSTREAM_MANAGER } from '../model/authorship.ts';
import { timeOf } from '../model/meta.ts';
import { PRODUCT } from '../model/names.ts';
import type { WireLease } from '../model/wire.ts';
import type { Replaced } from './names.ts';

// A takeover's claim: a time on kube-controller-manager's Lease, up to which the chart's policies shut one of its
// controllers out. templates/takeover.yaml has the same rule in CEL.

export const UPSTREAM_LEASE = { namespace: 'kube-system', name: UPSTREAM_MANAGER };
export const UPSTREAM_LEASE_KEY = `${UPSTREAM_LEASE.namespace}/${UPSTREAM_LEASE.name}`;

const annotationOf = (controller: Replaced): string => `${PRODUCT}/${controller}-until`;

/** By kube-controller-manager's clock. */
export const claimedUntil = (controller: Replaced, { metadata }: WireLease): number | undefined =>
  timeOf(metadata?.annotations?.[annotationOf(controller)]);

export const claimPatch = (controller: Replaced, until: number, resourceVersion?: string): object => ({
  metadata: { resourceVersion, annotations: { [annotationOf(controller)]: new Date(until).toISOString() } },
});

/** The built-in attach-detach controller reads attachments only as it starts, so once shut out it must never resume. */
export const needsRestart = (controller: string): boolean => controller === 'attach-detach';

export function shutsOut(controller: Replaced, lease: WireLease, until = claimedUntil(controller, lease)): boolean {
  if (until === undefined) return false;
  const { holderIdentity, acquireTime, renewTime } = lease.spec ?? {};
  if (!needsRestart(controller)) return (timeOf(renewTime) ?? Infinity) <= until;
  // A process that releases the Lease as it exits is still running.
  return !holderIdentity || (timeOf(acquireTime) ?? Infinity) <= until;
}

export const endsApiServer = (program: string): string =>
  `${program} runs kube-controller-manager in the API server's process, which the end of a takeover would end too`;

/** Why kube-controller-manager must not be made to lose this Lease, if that is so. */
export function whyNoRestart(lease: WireLease): string | undefined {
  const manager = authorOf(lease, { path: ['f:spec', 'f:renewTime'] })?.manager ?? '';
  return ALL_IN_ONE_MANAGERS.includes(manager) ? endsApiServer(manager) : undefined;
}
