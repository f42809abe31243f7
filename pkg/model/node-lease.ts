import { metaOf, timeOf, type Meta } from './meta.ts';
import type { WireLease } from './wire.ts';

/** The namespace in which each kubelet renews a Lease of its Node's name. */
export const NODE_LEASES = 'kube-node-lease';
const KUBELET_LEASE_SECONDS = 40;

export interface NodeLease extends Meta {
  /** By the kubelet's clock. */
  readonly renewedAt: number;
  readonly durationMs: number;
}

export function projectNodeLease(wire: WireLease): NodeLease {
  const { renewTime, acquireTime, leaseDurationSeconds = KUBELET_LEASE_SECONDS } = wire.spec ?? {};
  return { ...metaOf(wire), renewedAt: timeOf(renewTime ?? acquireTime) ?? 0, durationMs: leaseDurationSeconds * 1000 };
}
