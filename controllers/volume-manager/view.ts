import { projectAttachment, type Attachment } from '../../pkg/model/attachment.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { NodeCapability } from '../../pkg/model/csi-messages.ts';
import type { CsiDriver } from '../../pkg/model/csi-objects.ts';
import type { CsiSpec, CsiVolume } from '../../pkg/model/csi-volume.ts';
import { attachmentName } from '../../pkg/model/disk.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { Attachments, type Kind } from '../../pkg/model/kinds.ts';
import { keyOf, metaOf, type ProjectionOf } from '../../pkg/model/meta.ts';
import { NODE_LEASES, projectNodeLease, type NodeLease } from '../../pkg/model/node-lease.ts';
import { projectNode, type Node } from '../../pkg/model/node.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { claimNameOf, projectPod, type Pod } from '../../pkg/model/pod.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import { CSI_NODES, LEASES, NODES, PODS } from '../../pkg/model/resources.ts';
import type { StringMap, WireAttachment, WireCsiNode, WireNode, WirePod } from '../../pkg/model/wire.ts';

export const NODE_IDS = 'csi.volume.kubernetes.io/nodeid';

export interface LocalPod extends Pod {
  readonly serviceAccount: string;
  readonly fsGroup: number | undefined;
  readonly writableClaims: readonly string[];
}

export interface LocalNode extends Node {
  readonly labels: StringMap;
  readonly nodeIds: string | undefined;
}

export interface Registrations extends ProjectionOf<WireCsiNode> {
  readonly drivers: WireCsiNode['spec']['drivers'];
}

export interface ContextAttachment extends Attachment {
  readonly publishContext: StringMap | undefined;
}

function projectLocalPod(wire: WirePod): LocalPod | undefined {
  const pod = projectPod(wire);
  if (!pod) return undefined;
  const { volumes = [], serviceAccountName = '', securityContext } = wire.spec ?? {};
  const writable = volumes.filter((volume) => !volume.persistentVolumeClaim?.readOnly);
  return {
    ...pod,
    serviceAccount: serviceAccountName,
    fsGroup: securityContext?.fsGroup,
    writableClaims: writable
      .flatMap((volume) => claimNameOf(pod.name, volume) ?? [])
      .map((name) => keyOf({ namespace: pod.namespace, name })),
  };
}

/** The kinds of which a volume manager needs its own projection, most of them for one node only. */
export function kindsFor(nodeName: string) {
  const fieldSelector = `metadata.name=${nodeName}`;
  const pods: Kind<LocalPod> = { resource: PODS, fieldSelector: `spec.nodeName=${nodeName}`, project: projectLocalPod };
  const leases: Kind<NodeLease> = {
    resource: LEASES,
    namespace: NODE_LEASES,
    fieldSelector,
    project: projectNodeLease,
  };
  const nodes: Kind<LocalNode> = {
    resource: NODES,
    fieldSelector,
    project: (wire: WireNode) => ({
      ...projectNode(wire),
      labels: wire.metadata?.labels ?? {},
      nodeIds: wire.metadata?.annotations?.[NODE_IDS],
    }),
  };
  const csiNodes: Kind<Registrations> = {
    resource: CSI_NODES,
    fieldSelector,
    project: (wire: WireCsiNode) => ({
      ...metaOf(wire),
      drivers: Array.isArray(wire.spec.drivers) ? wire.spec.drivers : [],
    }),
  };
  const attachments: Kind<ContextAttachment> = {
    ...Attachments,
    project: (wire: WireAttachment) => ({
      ...projectAttachment(wire),
      publishContext: wire.spec.nodeName === nodeName ? wire.status?.attachmentMetadata : undefined,
    }),
  };
  return { pods, leases, nodes, csiNodes, attachments };
}

/** A volume that this node may hold. Paths are relative to the root folder. */
export interface VolumeRecord {
  readonly handle: string;
  readonly attachable: boolean;
  /** Set from before the first NodeStageVolume until after the last NodeUnstageVolume. */
  readonly stagingPath?: string;
  /** What `volumesAttached` gave. */
  readonly devicePath?: string;
  /** The size, in bytes, that this node's view of the volume is known to have. */
  readonly bytes?: string;
  /** This process has seen it staged. Never stored, so everything is uncertain after a restart. */
  readonly certain?: boolean;
}

/** A volume that may be published for a pod. */
export interface MountRecord {
  readonly handle: string;
  readonly podUid: string;
  readonly volumeName: string;
  readonly block: boolean;
  readonly certain?: boolean;
}

export interface RecordReader {
  /** By handle. */
  readonly volumes: ReadonlyMap<string, VolumeRecord>;
  /** By `mountKey`. */
  readonly mounts: ReadonlyMap<string, MountRecord>;
  mountsOf(handle: string): MountRecord[];
  /** The files of this volume that cannot be read. */
  damageOf(handle: string): string[];
}

export interface NodeView {
  readonly nodeName: string;
  readonly driver: string;
  readonly capabilities: ReadonlySet<NodeCapability>;
  /** The attach-detach controller, and not this process, makes the VolumeAttachments. */
  readonly managed: boolean;
  readonly nodes: Reader<LocalNode>;
  readonly pods: Reader<LocalPod>;
  readonly claims: Reader<Claim>;
  readonly volumes: Reader<CsiVolume>;
  readonly attachments: Reader<ContextAttachment>;
  readonly csiDrivers: Reader<CsiDriver>;
  readonly records: RecordReader;
  /** Disks that an unfinished write may remove from `volumesInUse`. They must not be mounted meanwhile. */
  readonly dropping: ReadonlySet<string>;
}

/** A live pod's need for a volume of this driver. */
export interface PodVolume {
  readonly pod: LocalPod;
  readonly claim: Claim;
  readonly volume: CsiVolume;
  readonly spec: CsiSpec;
}

export const podsByUid: Index<LocalPod> = (pod) => pod.uid;
const volumesByHandle: Index<CsiVolume> = (volume) => volume.spec?.csi.volumeHandle;

export const mountKey = ({ podUid, volumeName }: Pick<MountRecord, 'podUid' | 'volumeName'>): string =>
  `${podUid}/${volumeName}`;
export const keyOfPodVolume = ({ pod, volume }: PodVolume): string =>
  mountKey({ podUid: pod.uid, volumeName: volume.name });

export const livePod = (view: NodeView, uid: string): LocalPod | undefined =>
  view.pods.by(podsByUid, uid).find(({ terminated }) => !terminated);

export function volumesOfPod(view: NodeView, pod: LocalPod): PodVolume[] {
  return (pod.terminated ? [] : pod.claims).flatMap((key) => {
    const claim = view.claims.get(key);
    const volume = boundVolume(view, pod, key);
    return claim && volume?.spec?.csi.driver === view.driver ? { pod, claim, volume, spec: volume.spec } : [];
  });
}

export function podVolumesOfHandle(view: NodeView, handle: string): PodVolume[] {
  return view.volumes.by(volumesByHandle, handle).flatMap(({ claimRef, name }) => {
    const pods = claimRef ? view.pods.by(podsByClaim, keyOf(claimRef)) : [];
    return pods.flatMap((pod) => volumesOfPod(view, pod)).filter(({ volume }) => volume.name === name);
  });
}

export const attachRequired = (view: NodeView): boolean => view.csiDrivers.get(view.driver)?.attachRequired ?? true;

export const attachmentNameOf = ({ driver, nodeName }: NodeView, handle: string): string =>
  attachmentName({ driver, handle }, nodeName);
