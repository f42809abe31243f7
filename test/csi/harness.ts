import { afterAll, beforeAll, expect } from '@jest/globals';
import { startTestDriver } from '../../pkg/sandbox/csi-driver/server.ts';
import { createWorld } from '../support/world.ts';
import { eventually } from '../support/wait.ts';

export const GI = 2 ** 30;
export const QUICK = ['--retry-interval-start=50ms', '--timeout=5m', '--kube-api-qps=2000'];

let rigs = 0;

/** Our CSI driver under a name of its own, with shorthands for the objects that use it. */
export async function startRig(cluster, { name, ...options } = {}) {
  const id = `d${++rigs}`;
  const settings = {
    name: name ?? `${id}.csi.example.com`,
    folder: cluster.plane.file(id),
    socket: cluster.plane.file(`${id}.sock`),
    maxBytes: 100 * GI,
    ...options,
  };
  let server = await startTestDriver(settings);
  const { backend } = server;
  return {
    ...settings,
    backend,
    flags: [`--csi-address=${settings.socket}`, ...QUICK],
    stop: () => server.stop(),
    restart: async (changes) => void (server = await startTestDriver({ ...settings, ...changes })),
    world: async () => withDriver(await createWorld(cluster, { driver: settings.name }), backend),
  };
}

/** One driver and one `run` process for the file's scenarios. */
export function useRig(suite, flags, options) {
  const shared = {};
  beforeAll(async () => {
    shared.rig = await startRig(suite.cluster, options);
    shared.controllers = await suite.cluster.run([...shared.rig.flags, ...flags]);
  }, 300_000);
  afterAll(() => shared.rig?.stop());
  return shared;
}

const handleOf = (volume) => volume.spec?.csi.volumeHandle ?? volume;

function withDriver(w, backend) {
  const { api } = w;
  let expandable;
  return Object.assign(w, {
    backend,
    /** A volume that exists in the driver, with its PersistentVolume. */
    async disk(name, { csi, ...spec } = {}) {
      const volumeHandle = `${w.id}-${name}`;
      backend.create(volumeHandle, { bytes: GI, block: spec.volumeMode === 'Block' });
      return w.volume(name, { source: { csi: { driver: w.driver, volumeHandle, ...csi } }, ...spec });
    },
    /** Plays the binder. */
    async bind(volume, name = 'data', capacity = volume.spec.capacity) {
      await (expandable ??= w.storageClass({ allowVolumeExpansion: true }));
      const { volumeMode, accessModes } = volume.spec;
      const claim = await w.claim(name, { volumeName: volume.metadata.name, volumeMode, accessModes });
      await api.patch(volume, { spec: { claimRef: { namespace: w.id, name, uid: claim.metadata.uid } } });
      return api.patchStatus(claim, { phase: 'Bound', capacity, accessModes });
    },
    async pair(options, name = 'data') {
      const volume = await w.disk(name, options);
      return { volume, claim: await w.bind(volume, name) };
    },
    grow: (claim, storage) => api.patch(claim, { spec: { resources: { requests: { storage } } } }),
    secret: async (name, stringData) => {
      await api.create({ kind: 'Secret', metadata: { name, namespace: w.id }, stringData });
      return { name, namespace: w.id };
    },
    inject: (volume, method, fault) => backend.inject({ volumeId: handleOf(volume), method, ...fault }),
    calls: (volume, method) =>
      backend.calls().filter((call) => call.volumeId === handleOf(volume) && (!method || call.method === method)),
    /** Resolves with the requests once there are that many. */
    called: (volume, method, count = 1) =>
      eventually(`${count} of ${method}`, () => {
        const calls = w.calls(volume, method);
        return calls.length >= count && calls.map(({ request }) => request);
      }),
    expectNoBreach: () =>
      expect(backend.breaches().filter(({ volumeId }) => volumeId.startsWith(`${w.id}-`))).toEqual([]),
  });
}
