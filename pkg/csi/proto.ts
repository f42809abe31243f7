import type { ServiceDefinition } from '@grpc/proto-loader';
import { ACCESS_MODES, CONTROLLER_CAPABILITIES, NODE_CAPABILITIES, SERVICES } from '../model/csi-messages.ts';
import { compile, type Schema } from './schema.ts';

const volumeId = [1, 'string'] as const;

/** The part of the Container Storage Interface, version 1, that this project uses. Field numbers are the specification's. */
const MESSAGES: Schema['messages'] = {
  GetPluginInfoResponse: { name: [1, 'string'], vendorVersion: [2, 'string'] },
  GetPluginCapabilitiesResponse: { capabilities: [1, 'PluginCapability[]'] },
  PluginCapability: { service: [1, 'PluginService'], volumeExpansion: [2, 'PluginExpansion'] },
  PluginService: { type: [1, 'PluginServiceType'] },
  PluginExpansion: { type: [1, 'PluginExpansionType'] },
  ProbeResponse: { ready: [1, 'BoolValue'] },
  BoolValue: { value: [1, 'bool'] },

  VolumeCapability: { block: [1, 'BlockVolume'], mount: [2, 'MountVolume'], accessMode: [3, 'AccessMode'] },
  BlockVolume: {},
  MountVolume: { fsType: [1, 'string'], mountFlags: [2, 'string[]'], volumeMountGroup: [3, 'string'] },
  AccessMode: { mode: [1, 'Mode'] },
  CapacityRange: { requiredBytes: [1, 'int64'] },
  Volume: {
    capacityBytes: [1, 'int64'],
    volumeId: [2, 'string'],
    volumeContext: [3, 'map'],
    contentSource: [4, 'ContentSource'],
    accessibleTopology: [5, 'Topology[]'],
  },
  ContentSource: { snapshot: [1, 'SnapshotSource'], volume: [2, 'VolumeSource'] },
  SnapshotSource: { snapshotId: [1, 'string'] },
  VolumeSource: { volumeId },
  TopologyRequirement: { requisite: [1, 'Topology[]'], preferred: [2, 'Topology[]'] },
  Int64Value: { value: [1, 'int64'] },

  ControllerGetCapabilitiesResponse: { capabilities: [1, 'ControllerCapability[]'] },
  ControllerCapability: { rpc: [1, 'ControllerRpc'] },
  ControllerRpc: { type: [1, 'ControllerRpcType'] },
  CreateVolumeRequest: {
    name: [1, 'string'],
    capacityRange: [2, 'CapacityRange'],
    volumeCapabilities: [3, 'VolumeCapability[]'],
    parameters: [4, 'map'],
    secrets: [5, 'map'],
    volumeContentSource: [6, 'ContentSource'],
    accessibilityRequirements: [7, 'TopologyRequirement'],
    mutableParameters: [8, 'map'],
  },
  CreateVolumeResponse: { volume: [1, 'Volume'] },
  DeleteVolumeRequest: { volumeId, secrets: [2, 'map'] },
  GetCapacityRequest: { parameters: [2, 'map'], accessibleTopology: [3, 'Topology'] },
  GetCapacityResponse: { availableCapacity: [1, 'int64'], maximumVolumeSize: [2, 'Int64Value'] },
  ControllerPublishVolumeRequest: {
    volumeId,
    nodeId: [2, 'string'],
    volumeCapability: [3, 'VolumeCapability'],
    readonly: [4, 'bool'],
    secrets: [5, 'map'],
    volumeContext: [6, 'map'],
  },
  ControllerPublishVolumeResponse: { publishContext: [1, 'map'] },
  ControllerUnpublishVolumeRequest: { volumeId, nodeId: [2, 'string'], secrets: [3, 'map'] },
  ListVolumesRequest: { maxEntries: [1, 'int32'], startingToken: [2, 'string'] },
  ListVolumesResponse: { entries: [1, 'VolumeEntry[]'], nextToken: [2, 'string'] },
  VolumeEntry: { volume: [1, 'Volume'], status: [2, 'VolumeStatus'] },
  VolumeStatus: { publishedNodeIds: [1, 'string[]'] },
  ControllerExpandVolumeRequest: {
    volumeId,
    capacityRange: [2, 'CapacityRange'],
    secrets: [3, 'map'],
    volumeCapability: [4, 'VolumeCapability'],
  },
  ControllerExpandVolumeResponse: { capacityBytes: [1, 'int64'], nodeExpansionRequired: [2, 'bool'] },
  ControllerModifyVolumeRequest: { volumeId, secrets: [2, 'map'], mutableParameters: [3, 'map'] },

  NodeGetCapabilitiesResponse: { capabilities: [1, 'NodeCapability[]'] },
  NodeCapability: { rpc: [1, 'NodeRpc'] },
  NodeRpc: { type: [1, 'NodeRpcType'] },
  NodeGetInfoResponse: { nodeId: [1, 'string'], maxVolumesPerNode: [2, 'int64'], accessibleTopology: [3, 'Topology'] },
  Topology: { segments: [1, 'map'] },
  NodeStageVolumeRequest: {
    volumeId,
    publishContext: [2, 'map'],
    stagingTargetPath: [3, 'string'],
    volumeCapability: [4, 'VolumeCapability'],
    secrets: [5, 'map'],
    volumeContext: [6, 'map'],
  },
  NodeUnstageVolumeRequest: { volumeId, stagingTargetPath: [2, 'string'] },
  NodePublishVolumeRequest: {
    volumeId,
    publishContext: [2, 'map'],
    stagingTargetPath: [3, 'string'],
    targetPath: [4, 'string'],
    volumeCapability: [5, 'VolumeCapability'],
    readonly: [6, 'bool'],
    secrets: [7, 'map'],
    volumeContext: [8, 'map'],
  },
  NodeUnpublishVolumeRequest: { volumeId, targetPath: [2, 'string'] },
  NodeGetVolumeStatsRequest: { volumeId, volumePath: [2, 'string'] },
  NodeGetVolumeStatsResponse: { usage: [1, 'VolumeUsage[]'] },
  VolumeUsage: { available: [1, 'int64'], total: [2, 'int64'], used: [3, 'int64'], unit: [4, 'UsageUnit'] },
  NodeExpandVolumeRequest: {
    volumeId,
    volumePath: [2, 'string'],
    capacityRange: [3, 'CapacityRange'],
    stagingTargetPath: [4, 'string'],
    volumeCapability: [5, 'VolumeCapability'],
    secrets: [6, 'map'],
  },
  NodeExpandVolumeResponse: { capacityBytes: [1, 'int64'] },
};

const compiled = compile('csi.v1', {
  messages: MESSAGES,
  services: SERVICES,
  enums: {
    PluginServiceType: ['UNKNOWN', 'CONTROLLER_SERVICE', 'VOLUME_ACCESSIBILITY_CONSTRAINTS'],
    PluginExpansionType: ['UNKNOWN', 'ONLINE', 'OFFLINE'],
    Mode: ACCESS_MODES,
    ControllerRpcType: CONTROLLER_CAPABILITIES,
    NodeRpcType: NODE_CAPABILITIES,
    UsageUnit: ['UNKNOWN_UNIT', 'BYTES', 'INODES'],
  },
});

/** The methods of all three services, by name. */
export const CSI_METHODS = Object.fromEntries(
  Object.keys(SERVICES).flatMap((service) => Object.entries(compiled[`csi.v1.${service}`] as ServiceDefinition)),
);
