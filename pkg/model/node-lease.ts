import { leaseTimes, type LeaseTimes } from './lease.ts';
import { metaOf, type Meta } from './meta.ts';
import type { WireLease } from './wire.ts';

/** The namespace in which each kubelet renews a Lease of its Node's name. */
export const NODE_LEASES = 'kube-node-lease';
const KUBELET_LEASE_SECONDS = 40;

export interface NodeLease extends Meta, LeaseTimes {}

export const projectNodeLease = (wire: WireLease): NodeLease => ({
  ...metaOf(wire),
  ...leaseTimes(wire, KUBELET_LEASE_SECONDS),
});
