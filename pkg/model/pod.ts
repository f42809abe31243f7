import { allowsManyNodes, csiDiskName, inTreeAttachableName, recyclablePathOf, type DiskName } from './disk.ts';
import { messageOf } from './error-text.ts';
import { failoverMarkOf, type FailoverMark } from './failover-mark.ts';
import { inlineCsiSpecOf } from './in-tree.ts';
import { internText, trimmed } from './intern.ts';
import { keyOf, metaOf, timeOf, type ProjectionOf } from './meta.ts';
import { RECYCLES, RECYCLES_ENV } from './names.ts';
import type { WirePod, WirePodVolume, WireVolumeSpec } from './wire.ts';

export const RECYCLER_PREFIX = 'recycler-for-';

/** A tenant writes inline volumes, and their names end up on the Node, which all pods of that node share. */
export const MAX_INLINE_DISKS = 256;
export const MAX_INLINE_NAME_LENGTH = 512;

/** What a pod that is named like a recycler claims to be. Anyone who may create pods can make one. */
export interface RecyclerDetails {
  readonly volumeName: string;
  /** `<volume UID>/<claim UID>`; empty on kube-controller-manager's. */
  readonly job: string;
  /** The NFS share or host path of its first volume. */
  readonly path: string | undefined;
  readonly command: string;
  readonly message: string;
}

/** An attachable volume that is written in the pod itself. */
export interface InlineDisk {
  readonly name: string;
  readonly disk: DiskName;
  readonly manyNodes: boolean;
  /** Its CSI translation, unless it is iSCSI or Fibre Channel. */
  readonly spec?: WireVolumeSpec;
}

export interface Pod extends ProjectionOf<WirePod> {
  readonly createdAt: number;
  readonly scheduledAt: number | undefined;
  readonly deletedAt: number | undefined;
  /** Deleted with no grace period: only finalizers keep the object. */
  readonly shutDown: boolean;
  readonly nodeName: string;
  readonly phase: string;
  /** Finished for good, or being deleted with no container running. It needs no volume any more. */
  readonly terminated: boolean;
  /** The keys of all claims that it uses. */
  readonly claims: readonly string[];
  /** Those among `claims` that are generic ephemeral volumes, and count only if the pod owns them. */
  readonly ephemeralClaims: readonly string[];
  readonly inline: readonly InlineDisk[];
  readonly unsupported: readonly { readonly name: string; readonly why: string }[];
  readonly recycler: RecyclerDetails | undefined;
  /** The kind of the controller that owns it. */
  readonly ownerKind: string | undefined;
  /** The first volume that is written in the pod itself and may be storage that outlives it. */
  readonly inlineStorage: string | undefined;
  readonly failoverMark: FailoverMark | undefined;
}

export const FLEX_UNSUPPORTED = 'flexVolume is not supported; replace its driver with a CSI driver';

export const hasEnded = ({ phase }: { readonly phase?: string } = {}): boolean =>
  phase === 'Succeeded' || phase === 'Failed';

export function isTerminated({ metadata, status = {} }: WirePod): boolean {
  if (hasEnded(status)) return true;
  if (!metadata?.deletionTimestamp) return false;
  const containers = [
    status.initContainerStatuses,
    status.containerStatuses,
    status.ephemeralContainerStatuses,
  ].flatMap((list) => list ?? []);
  return containers.every(({ state }) => state?.waiting !== undefined || state?.terminated !== undefined);
}

/** The name of the claim behind a pod's volume, if it has one. */
export function claimNameOf(podName: string, volume: WirePodVolume): string | undefined {
  return volume.ephemeral ? `${podName}-${volume.name}` : volume.persistentVolumeClaim?.claimName;
}

function inlineDiskOf(volume: WirePodVolume, namespace: string): InlineDisk | undefined {
  if (volume.flexVolume) throw new Error(FLEX_UNSUPPORTED);
  const direct = inTreeAttachableName(volume);
  if (direct) return { name: volume.name, disk: direct, manyNodes: true };
  const spec = inlineCsiSpecOf(volume, namespace);
  return (
    spec && {
      name: volume.name,
      disk: csiDiskName(spec.csi.driver, spec.csi.volumeHandle),
      manyNodes: allowsManyNodes(spec.accessModes ?? []),
      spec,
    }
  );
}

function checkLimits({ disk }: InlineDisk, earlierDisks: number): void {
  if (earlierDisks >= MAX_INLINE_DISKS) throw new Error(`a pod may have ${MAX_INLINE_DISKS} attachable inline volumes`);
  if (Buffer.byteLength(disk) > MAX_INLINE_NAME_LENGTH)
    throw new Error(`its unique name is longer than the limit of ${MAX_INLINE_NAME_LENGTH} bytes`);
}

/** Volume types that come through a claim, or keep nothing that a pod on another node could write too. */
const NOT_INLINE_STORAGE = [
  ...(['persistentVolumeClaim', 'ephemeral', 'emptyDir', 'hostPath', 'configMap', 'secret', 'projected'] as const),
  ...(['downwardAPI', 'image', 'gitRepo'] as const),
];

const isInlineStorage = (volume: WirePodVolume): boolean =>
  !volume.csi?.readOnly && !NOT_INLINE_STORAGE.some((type) => volume[type]);

/** What the first container runs, in a form that can be compared. */
export function commandOf({ spec }: WirePod): string {
  const { command = [], args = [] } = spec?.containers[0] ?? {};
  return JSON.stringify([...command, ...args]);
}

function recyclerDetailsOf(wire: WirePod): RecyclerDetails | undefined {
  const { metadata, spec, status } = wire;
  if (!metadata?.name?.startsWith(RECYCLER_PREFIX)) return undefined;
  const name = metadata.generateName?.replace(/-$/, '') ?? metadata.name;
  const jobInEnv = spec?.containers.flatMap(({ env = [] }) => env).find((each) => each.name === RECYCLES_ENV)?.value;
  return {
    volumeName: name.slice(RECYCLER_PREFIX.length),
    job: metadata.annotations?.[RECYCLES] ?? jobInEnv ?? '',
    path: recyclablePathOf(spec?.volumes?.[0] ?? {}),
    command: commandOf(wire),
    message: status?.message ?? '',
  };
}

export const hasVolumeOfInterest = ({ recycler, claims, inline, unsupported }: Pod): boolean =>
  recycler !== undefined || claims.length + inline.length + unsupported.length > 0;

/** Undefined for a pod that has no volume of interest, which in most clusters is most pods. */
export function projectPod(wire: WirePod): Pod | undefined {
  const pod = projectAnyPod(wire);
  return hasVolumeOfInterest(pod) ? pod : undefined;
}

export function projectAnyPod(wire: WirePod): Pod {
  const { metadata = {}, spec, status } = wire;
  const { name, namespace, uid, resourceVersion } = metaOf(wire);
  const claims = new Set<string>();
  const ephemeralClaims: string[] = [];
  const inline: InlineDisk[] = [];
  const unsupported: Pod['unsupported'][number][] = [];
  for (const volume of spec?.volumes ?? []) {
    const claimName = claimNameOf(name, volume);
    if (claimName !== undefined) {
      const key = keyOf({ namespace, name: claimName });
      claims.add(key);
      if (volume.ephemeral) ephemeralClaims.push(key);
      continue;
    }
    try {
      const disk = inlineDiskOf(volume, namespace);
      if (!disk) continue;
      checkLimits(disk, inline.length);
      inline.push(disk);
    } catch (error) {
      if (unsupported.length < MAX_INLINE_DISKS) unsupported.push({ name: volume.name, why: messageOf(error) });
    }
  }
  const owner = metadata.ownerReferences?.find(({ controller }) => controller);
  const scheduled = status?.conditions?.find((each) => each.type === 'PodScheduled' && each.status === 'True');
  return {
    name,
    namespace: internText(namespace),
    uid,
    resourceVersion,
    createdAt: timeOf(metadata.creationTimestamp) ?? 0,
    scheduledAt: timeOf(scheduled?.lastTransitionTime),
    deletedAt: timeOf(metadata.deletionTimestamp),
    shutDown: metadata.deletionTimestamp !== undefined && metadata.deletionGracePeriodSeconds === 0,
    nodeName: internText(spec?.nodeName ?? ''),
    phase: status?.phase ?? 'Pending',
    terminated: isTerminated(wire),
    claims: trimmed([...claims]),
    ephemeralClaims: trimmed(ephemeralClaims),
    inline: trimmed(inline),
    unsupported: trimmed(unsupported),
    recycler: recyclerDetailsOf(wire),
    ownerKind: owner && internText(owner.kind),
    inlineStorage: spec?.volumes?.find(isInlineStorage)?.name,
    failoverMark: failoverMarkOf(wire),
  };
}
