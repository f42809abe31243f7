import { CsiError } from '../../csi/errors.ts';
import type { ControllerCapability, SERVICES } from '../../model/csi-messages.ts';
import { advertise, existing, publishContextOf, sizeWithin, type Handlers, type Instance } from './service.ts';

export function controllerService(instance: Instance): Handlers<(typeof SERVICES.Controller)[number]> {
  const { backend, has, maxBytes, storage } = instance;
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
      }),

    CreateVolume({ name, capacityRange, volumeCapabilities = [] }) {
      const bytes = sizeWithin(maxBytes, capacityRange);
      const volume = backend.create(name, { bytes, storage, block: volumeCapabilities.some(({ block }) => block) });
      if (volume.bytes < bytes) throw new CsiError('AlreadyExists', `volume ${name} exists and is smaller`);
      return { volume: { volumeId: volume.id, capacityBytes: String(volume.bytes) } };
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
