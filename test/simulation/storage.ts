// What a completed detach does to a machine that still has the disk mounted, and what the controllers promise about it.

export const DRIVER = 'disk.example.com';
/** The driver whose CSIDriver object is created and deleted during a run. */
export const FICKLE_DRIVER = 'fickle.example.com';

/**
 * `fences` is the truth: whether a detach cuts the machine off. `known` is whether anyone but the operator can tell.
 * For a driver that does not publish, the attacher only sets `attached`, and adds no finalizer.
 */
export const STORAGE = {
  cloud: { driver: 'ebs.csi.aws.com', fences: true, known: true, publishes: true },
  ceph: { driver: 'rook-ceph.rbd.csi.ceph.com', fences: false, known: true, publishes: true },
  'unknown disk': { driver: DRIVER, fences: true, known: false, publishes: true },
  'unknown share': { driver: 'share.example.com', fences: false, known: false, publishes: true },
  'no finalizer': { driver: 'trivial.example.com', fences: false, known: true, publishes: false },
  fickle: { driver: FICKLE_DRIVER, fences: true, known: false, publishes: true },
  iscsi: { fences: false, known: true },
};

export const DEFAULT_TIMEOUT_MS = 360_000;

export const isKnownNotToFence = ({ storage }) => storage.known && !storage.fences;

/** How long a disk must be stranded before time alone may take it from its node. `policy` is its class's annotation. */
export function timeoutFor({ settings }, policy, { disk, nodeIsGone }) {
  if (settings.forceDetachAfterMs === 'disabled') return Infinity;
  if (policy !== undefined) return /^\d+s$/.test(policy) ? parseInt(policy) * 1000 : Infinity;
  if (settings.forceDetachAfterMs !== undefined) return settings.forceDetachAfterMs;
  return nodeIsGone || (disk.storage.known && disk.storage.fences) ? DEFAULT_TIMEOUT_MS : Infinity;
}
