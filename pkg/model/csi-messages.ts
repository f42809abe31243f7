import type { StringMap } from './wire.ts';

/** The names in each of these lists stand at their numbers in the CSI specification. */
export const ACCESS_MODES = [
  'UNKNOWN',
  'SINGLE_NODE_WRITER',
  'SINGLE_NODE_READER_ONLY',
  'MULTI_NODE_READER_ONLY',
  'MULTI_NODE_SINGLE_WRITER',
  'MULTI_NODE_MULTI_WRITER',
  'SINGLE_NODE_SINGLE_WRITER',
  'SINGLE_NODE_MULTI_WRITER',
] as const;
export const CONTROLLER_CAPABILITIES = [
  'UNKNOWN',
  'CREATE_DELETE_VOLUME',
  'PUBLISH_UNPUBLISH_VOLUME',
  'LIST_VOLUMES',
  'GET_CAPACITY',
  'CREATE_DELETE_SNAPSHOT',
  'LIST_SNAPSHOTS',
  'CLONE_VOLUME',
  'PUBLISH_READONLY',
  'EXPAND_VOLUME',
  'LIST_VOLUMES_PUBLISHED_NODES',
  'VOLUME_CONDITION',
  'GET_VOLUME',
  'SINGLE_NODE_MULTI_WRITER',
  'MODIFY_VOLUME',
] as const;
export const NODE_CAPABILITIES = [
  'UNKNOWN',
  'STAGE_UNSTAGE_VOLUME',
  'GET_VOLUME_STATS',
  'EXPAND_VOLUME',
  'VOLUME_CONDITION',
  'SINGLE_NODE_MULTI_WRITER',
  'VOLUME_MOUNT_GROUP',
] as const;

export type AccessMode = (typeof ACCESS_MODES)[number];
export type ControllerCapability = (typeof CONTROLLER_CAPABILITIES)[number];
export type NodeCapability = (typeof NODE_CAPABILITIES)[number];

/** What a driver says it can do. */
export interface Capabilities {
  readonly controller: ReadonlySet<ControllerCapability>;
  readonly node: ReadonlySet<NodeCapability>;
  /** Its volumes can be reached from some nodes only. */
  readonly topology?: boolean;
}

export interface VolumeCapability {
  block?: object;
  mount?: { fsType?: string; mountFlags?: readonly string[]; volumeMountGroup?: string };
  accessMode?: { mode?: AccessMode };
}

/** A count of bytes in decimal, since it may not fit a number. */
type Bytes = string;
type Empty = object;

interface OfVolume {
  volumeId: string;
}

interface Use extends OfVolume {
  volumeCapability?: VolumeCapability;
  secrets?: StringMap;
}

interface Growth extends Use {
  capacityRange?: { requiredBytes?: Bytes };
}

interface NodeUse extends Use {
  publishContext?: StringMap;
  volumeContext?: StringMap;
  stagingTargetPath?: string;
}

export interface Topology {
  segments?: StringMap;
}

export interface ContentSource {
  snapshot?: { snapshotId?: string };
  volume?: { volumeId?: string };
}

export interface DriverVolume {
  volumeId?: string;
  capacityBytes?: Bytes;
  volumeContext?: StringMap;
  contentSource?: ContentSource;
  accessibleTopology?: readonly Topology[];
}

export interface CreateRequest {
  name: string;
  capacityRange?: { requiredBytes?: Bytes };
  volumeCapabilities?: VolumeCapability[];
  parameters?: StringMap;
  secrets?: StringMap;
  volumeContentSource?: ContentSource;
  accessibilityRequirements?: { requisite?: readonly Topology[]; preferred?: readonly Topology[] };
  mutableParameters?: StringMap;
}

/** Each call's request and reply. A field that has its zero value is absent from a reply. */
interface Calls {
  GetPluginInfo: [Empty, { name?: string; vendorVersion?: string }];
  GetPluginCapabilities: [
    Empty,
    { capabilities?: { service?: { type?: string }; volumeExpansion?: { type?: string } }[] },
  ];
  Probe: [Empty, { ready?: { value?: boolean } }];
  ControllerGetCapabilities: [Empty, { capabilities?: { rpc?: { type?: ControllerCapability } }[] }];
  CreateVolume: [CreateRequest, { volume?: DriverVolume }];
  DeleteVolume: [OfVolume & { secrets?: StringMap }, Empty];
  GetCapacity: [
    { parameters?: StringMap; accessibleTopology?: Topology },
    { availableCapacity?: Bytes; maximumVolumeSize?: { value?: Bytes } },
  ];
  ControllerPublishVolume: [
    Use & { nodeId: string; readonly?: boolean; volumeContext?: StringMap },
    { publishContext?: StringMap },
  ];
  ControllerUnpublishVolume: [OfVolume & { nodeId: string; secrets?: StringMap }, Empty];
  ListVolumes: [
    { maxEntries?: number; startingToken?: string },
    { entries?: { volume?: DriverVolume; status?: { publishedNodeIds?: string[] } }[]; nextToken?: string },
  ];
  ControllerExpandVolume: [Growth, { capacityBytes?: Bytes; nodeExpansionRequired?: boolean }];
  ControllerModifyVolume: [OfVolume & { secrets?: StringMap; mutableParameters?: StringMap }, Empty];
  NodeGetCapabilities: [Empty, { capabilities?: { rpc?: { type?: NodeCapability } }[] }];
  NodeGetInfo: [Empty, { nodeId?: string; maxVolumesPerNode?: string; accessibleTopology?: { segments?: StringMap } }];
  NodeStageVolume: [NodeUse & { stagingTargetPath: string }, Empty];
  NodeUnstageVolume: [OfVolume & { stagingTargetPath: string }, Empty];
  NodePublishVolume: [NodeUse & { targetPath: string; readonly?: boolean }, Empty];
  NodeUnpublishVolume: [OfVolume & { targetPath: string }, Empty];
  NodeGetVolumeStats: [
    OfVolume & { volumePath: string },
    { usage?: { available?: Bytes; total?: Bytes; used?: Bytes; unit: 'BYTES' | 'INODES' }[] },
  ];
  NodeExpandVolume: [Growth & { volumePath: string; stagingTargetPath?: string }, { capacityBytes?: Bytes }];
}

export type Method = keyof Calls;
export type RequestOf<M extends Method> = Calls[M][0];
export type ReplyOf<M extends Method> = Calls[M][1];

export const SERVICES = {
  Identity: ['GetPluginInfo', 'GetPluginCapabilities', 'Probe'],
  Controller: [
    'ControllerGetCapabilities',
    'CreateVolume',
    'DeleteVolume',
    'GetCapacity',
    'ControllerPublishVolume',
    'ControllerUnpublishVolume',
    'ListVolumes',
    'ControllerExpandVolume',
    'ControllerModifyVolume',
  ],
  Node: [
    'NodeGetCapabilities',
    'NodeGetInfo',
    'NodeStageVolume',
    'NodeUnstageVolume',
    'NodePublishVolume',
    'NodeUnpublishVolume',
    'NodeGetVolumeStats',
    'NodeExpandVolume',
  ],
} as const satisfies Record<string, readonly Method[]>;
