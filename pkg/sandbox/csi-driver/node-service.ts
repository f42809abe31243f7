import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { CsiError } from '../../csi/errors.ts';
import type { NodeCapability, RequestOf, SERVICES } from '../../model/csi-messages.ts';
import type { StoredVolume } from './backend.ts';
import { measure, mediumOf } from './media.ts';
import { advertise, existing, publishContextOf, sizeWithin } from './service.ts';
import type { Handlers, Instance, ReportBreach } from './service.ts';

export function nodeService(instance: Instance): Handlers<(typeof SERVICES.Node)[number]> {
  const { backend, nodeId, has, maxBytes } = instance;

  function attachedHere(request: Partial<RequestOf<'NodeStageVolume'>>, breach: ReportBreach): StoredVolume {
    const volume = existing(backend, request.volumeId ?? '');
    if (volume.block !== (request.volumeCapability?.block !== undefined))
      throw new CsiError('InvalidArgument', `volume ${volume.id} is ${volume.block ? 'a' : 'not a'} block volume`);
    if (!has('attach')) return volume;
    if (!volume.attached[nodeId]) throw breach('mount-before-attach', `${volume.id} is not published to ${nodeId}`);
    if (!isDeepStrictEqual({ ...request.publishContext }, publishContextOf(volume.id, nodeId)))
      throw breach('wrong-publish-context', `the publish context is not the one that ${volume.id} was given`);
    return volume;
  }

  return {
    NodeGetCapabilities: () =>
      advertise<NodeCapability>(instance, {
        STAGE_UNSTAGE_VOLUME: 'stage',
        EXPAND_VOLUME: 'node-expand',
        GET_VOLUME_STATS: 'stats',
        SINGLE_NODE_MULTI_WRITER: 'multi-writer',
        VOLUME_MOUNT_GROUP: 'mount-group',
      }),
    NodeGetInfo: () => ({ nodeId, maxVolumesPerNode: '1024' }),

    async NodeStageVolume(request, breach) {
      const { volumeId, stagingTargetPath: path, volumeCapability } = request;
      const volume = attachedHere(request, breach);
      const state = backend.onNode(volumeId, nodeId);
      if (state.staged && state.staged.path !== path)
        throw breach('second-stage', `${volumeId} is already staged at ${state.staged.path}`);
      if (!existsSync(path)) throw breach('missing-folder', `the caller did not make ${path}`);
      const flags = volumeCapability?.mount?.mountFlags ?? [];
      await mediumOf(backend, volume).stage(path, flags);
      backend.saveOnNode(volumeId, nodeId, { ...state, staged: { path, flags } });
      return {};
    },

    async NodeUnstageVolume({ volumeId, stagingTargetPath }, breach) {
      const volume = existing(backend, volumeId);
      const { staged, targets } = backend.onNode(volumeId, nodeId);
      if (staged?.path !== stagingTargetPath) return {};
      const [target] = Object.keys(targets);
      if (target) throw breach('unstage-while-published', `${volumeId} is still published at ${target}`);
      await mediumOf(backend, volume).unstage(stagingTargetPath);
      backend.saveOnNode(volumeId, nodeId, { targets });
      return {};
    },

    async NodePublishVolume(request, breach) {
      const { volumeId, stagingTargetPath = '', targetPath, readonly = false, volumeCapability } = request;
      const volume = attachedHere(request, breach);
      const state = backend.onNode(volumeId, nodeId);
      if (has('stage') && state.staged?.path !== stagingTargetPath)
        throw breach('publish-before-stage', `${volumeId} is not staged at ${stagingTargetPath}`);
      const other = Object.keys(state.targets).find((target) => target !== targetPath);
      if (other && volumeCapability?.accessMode?.mode === 'SINGLE_NODE_SINGLE_WRITER')
        throw breach('second-writer', `${volumeId} is already published at ${other}`);
      if (!existsSync(dirname(targetPath)))
        throw breach('missing-folder', `the caller did not make the parent of ${targetPath}`);
      await mediumOf(backend, volume).publish(stagingTargetPath, targetPath, readonly);
      backend.saveOnNode(volumeId, nodeId, { ...state, targets: { ...state.targets, [targetPath]: { readonly } } });
      return {};
    },

    async NodeUnpublishVolume({ volumeId, targetPath }) {
      const volume = existing(backend, volumeId);
      const state = backend.onNode(volumeId, nodeId);
      if (!state.targets[targetPath]) return {};
      await mediumOf(backend, volume).unpublish(targetPath);
      const others = Object.entries(state.targets).filter(([target]) => target !== targetPath);
      backend.saveOnNode(volumeId, nodeId, { ...state, targets: Object.fromEntries(others) });
      return {};
    },

    NodeGetVolumeStats({ volumeId, volumePath }) {
      const volume = existing(backend, volumeId);
      if (volume.block) return { usage: [{ unit: 'BYTES', total: String(volume.bytes) }] };
      const figures = measure(volume, volumePath);
      if (!figures) throw new CsiError('NotFound', `${volumeId} is not mounted at ${volumePath}`);
      const { capacityBytes, availableBytes, inodes = 0, inodesFree = 0 } = figures;
      const amounts = (total: number, free: number) => ({
        total: String(total),
        available: String(free),
        used: String(total - free),
      });
      return {
        usage: [
          { unit: 'BYTES', ...amounts(capacityBytes, availableBytes) },
          { unit: 'INODES', ...amounts(inodes, inodesFree) },
        ],
      };
    },

    async NodeExpandVolume({ volumeId, volumePath, capacityRange }, breach) {
      let volume = existing(backend, volumeId);
      const state = backend.onNode(volumeId, nodeId);
      const bytes = sizeWithin(maxBytes, capacityRange);
      if (!state.targets[volumePath] && state.staged?.path !== volumePath)
        throw breach('expand-before-mount', `${volumeId} is not mounted at ${volumePath}`);
      if (bytes > volume.bytes && has('controller-expand'))
        throw breach('expand-before-controller', `${volumeId} has only ${volume.bytes} bytes`);
      if (bytes > volume.bytes) volume = backend.resize(volume, bytes);
      await mediumOf(backend, volume).grow(state);
      return { capacityBytes: String(volume.bytes) };
    },
  };
}
