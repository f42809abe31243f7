import { cpSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { CsiError } from '../../csi/errors.ts';
import type { ControllerCapability, CreateRequest, SERVICES } from '../../model/csi-messages.ts';
import type { StoredVolume } from './backend.ts';
import { advertise, existing, publishContextOf, sizeWithin, type Handlers, type Instance } from './service.ts';

export function controllerService(instance: Instance): Handlers<(typeof SERVICES.Controller)[number]> {
  const { backend, has, maxBytes, storage } = instance;

  /** The driver takes no snapshots. A snapshot's ID names a volume that stands in for it. */
  function create(request: CreateRequest, bytes: number): StoredVolume {
    const { name, volumeCapabilities = [], volumeContentSource: from, accessibilityRequirements: places } = request;
    const sourceId = from?.volume?.volumeId ?? from?.snapshot?.snapshotId;
    if (sourceId) existing(backend, sourceId);
    const volume = backend.create(name, { bytes, storage, block: volumeCapabilities.some(({ block }) => block) });
    if (sourceId) cpSync(backend.dataPath(sourceId), backend.dataPath(name), { recursive: true });
    const segments = places?.preferred?.[0]?.segments;
    return backend.resize({ ...volume, parameters: request.mutableParameters, segments }, bytes);
  }

  return {
    ControllerGetCapabilities: () =>
      advertise<ControllerCapability>(instance, {
        CREATE_DELETE_VOLUME: 'controller',
        PUBLISH_UNPUBLISH_VOLUME: 'attach',
        PUBLISH_READONLY: 'readonly',
        LIST_VOLUMES: 'list',
        LIST_VOLUMES_PUBLISHED_NODES: 'list',
        EXPAND_VOLUME: 'controller-expand',
        MODIFY_VOLUME: 'modify',
        SINGLE_NODE_MULTI_WRITER: 'multi-writer',
        CLONE_VOLUME: 'clone',
        CREATE_DELETE_SNAPSHOT: 'snapshot',
        GET_CAPACITY: 'capacity',
      }),

    CreateVolume(request) {
      const { name, volumeContentSource: contentSource, accessibilityRequirements: places } = request;
      const bytes = sizeWithin(maxBytes, request.capacityRange);
      const volume = backend.volume(name) ?? create(request, bytes);
      if (volume.bytes < bytes) throw new CsiError('AlreadyExists', `volume ${name} exists and is smaller`);
      const { segments } = volume;
      if (places?.requisite?.every((place) => !isDeepStrictEqual({ ...place.segments }, { ...segments })))
        throw new CsiError('AlreadyExists', `volume ${name} exists somewhere else`);
      const accessibleTopology = segments && [{ segments }];
      return { volume: { volumeId: name, capacityBytes: String(volume.bytes), contentSource, accessibleTopology } };
    },

    GetCapacity({ accessibleTopology }) {
      const isHere = ({ segments }: StoredVolume) =>
        isDeepStrictEqual({ ...segments }, { ...accessibleTopology?.segments });
      const used = backend.volumes().reduce((sum, volume) => sum + (isHere(volume) ? volume.bytes : 0), 0);
      return {
        availableCapacity: String(Math.max(maxBytes - used, 0)),
        maximumVolumeSize: { value: String(maxBytes) },
      };
    },

    DeleteVolume({ volumeId }, breach) {
      const [node] = Object.keys(backend.volume(volumeId)?.attached ?? {});
      if (node) throw breach('delete-while-attached', `volume ${volumeId} is still published to ${node}`);
      backend.remove(volumeId);
      return {};
    },

    ControllerPublishVolume({ volumeId, nodeId, volumeCapability }, breach) {
      const volume = existing(backend, volumeId);
      const mode = volumeCapability?.accessMode?.mode;
      if (!nodeId || !mode) throw new CsiError('InvalidArgument', 'the node ID or the access mode is missing');
      const shared = mode.startsWith('MULTI_NODE');
      const rival = Object.entries(volume.attached).find(([node, use]) => node !== nodeId && !(shared && use.shared));
      if (rival) throw breach('second-attach', `volume ${volumeId} is already published to ${rival[0]}`);
      backend.save({ ...volume, attached: { ...volume.attached, [nodeId]: { shared } } });
      return { publishContext: publishContextOf(volumeId, nodeId) };
    },

    ControllerUnpublishVolume({ volumeId, nodeId }, breach) {
      const volume = backend.volume(volumeId);
      if (!volume) return {};
      const leaving = Object.keys(volume.attached).filter((node) => !nodeId || node === nodeId);
      for (const node of leaving) {
        const { staged, targets } = backend.onNode(volumeId, node);
        // A storage system cannot see mounts, so it obeys. That is what makes a force detach possible.
        if ((staged || Object.keys(targets).length) && !backend.isDead(node))
          breach('detach-while-mounted', `volume ${volumeId} is still mounted on ${node}`);
      }
      const staying = Object.entries(volume.attached).filter(([node]) => !leaving.includes(node));
      backend.save({ ...volume, attached: Object.fromEntries(staying) });
      return {};
    },

    ListVolumes({ maxEntries, startingToken }) {
      const volumes = backend.volumes();
      const start = Number(startingToken || 0);
      if (!(start >= 0 && start <= volumes.length)) throw new CsiError('Aborted', 'the starting token is not valid');
      const end = start + (maxEntries || volumes.length);
      return {
        entries: volumes.slice(start, end).map(({ id, bytes, attached }) => ({
          volume: { volumeId: id, capacityBytes: String(bytes) },
          status: { publishedNodeIds: Object.keys(attached) },
        })),
        nextToken: end < volumes.length ? String(end) : '',
      };
    },

    ControllerExpandVolume({ volumeId, capacityRange }) {
      const volume = existing(backend, volumeId);
      const bytes = Math.max(sizeWithin(maxBytes, capacityRange), volume.bytes);
      if (bytes > volume.bytes && !has('online-expand') && Object.keys(volume.attached).length)
        throw new CsiError('FailedPrecondition', `volume ${volumeId} cannot grow while it is published`);
      backend.resize(volume, bytes);
      return { capacityBytes: String(bytes), nodeExpansionRequired: has('node-expand') };
    },

    ControllerModifyVolume({ volumeId, mutableParameters = {} }) {
      const volume = existing(backend, volumeId);
      const unknown = Object.keys(mutableParameters).find((key) => !/^(iops$|throughput$|csi\.storage\.k8s)/.test(key));
      if (unknown) throw new CsiError('InvalidArgument', `there is no parameter ${unknown}`);
      backend.save({ ...volume, parameters: { ...volume.parameters, ...mutableParameters } });
      return {};
    },
  };
}
