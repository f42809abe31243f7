import { test } from '@jest/globals';
import { cli } from '../support/cluster.ts';
import { eventually } from '../support/wait.ts';
import { startRig, useRig } from './harness.ts';

export const PROVISIONER = '--controllers=csi-provisioner';
export const SELECTED = 'volume.kubernetes.io/selected-node';
export const ZONE = 'example.com/zone';
const GROUP = 'snapshot.storage.k8s.io';

export const cloneOf = ({ metadata: { name } }) => ({ dataSource: { kind: 'PersistentVolumeClaim', name } });
export const restoreOf = ({ metadata: { name } }) => ({
  dataSource: { apiGroup: GROUP, kind: 'VolumeSnapshot', name },
});

/** The two snapshot resources, with no schema and no controller. */
export async function installSnapshots(api) {
  for (const [kind, scope] of Object.entries({ VolumeSnapshot: 'Namespaced', VolumeSnapshotContent: 'Cluster' })) {
    const plural = `${kind.toLowerCase()}s`;
    const schema = { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } };
    await api.create({
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: `${plural}.${GROUP}`, annotations: { 'api-approved.kubernetes.io': 'unapproved, a test' } },
      spec: {
        group: GROUP,
        scope,
        names: { kind, plural },
        versions: [{ name: 'v1', served: true, storage: true, schema }],
      },
    });
    await eventually(`${plural} are served`, () => api.json('GET', `/apis/${GROUP}/v1/${plural}`));
  }
}

function withShorthands(w, { kubeconfig }) {
  const { api, backend } = w;
  const nameOf = (claim) => `pvc-${claim.metadata.uid}`;
  return Object.assign(w, {
    nameOf,
    diskOf: (claim) => backend.volume(nameOf(claim)),
    async provisioned(claim) {
      const { spec } = await w.reaches(claim, 'Bound');
      return w.reaches({ kind: 'PersistentVolume', metadata: { name: spec.volumeName } }, 'Bound');
    },
    async zonedNode(zone) {
      const node = await w.node(zone, { metadata: { labels: { [ZONE]: zone } } });
      await w.csiNode(node, [{ name: w.driver, nodeID: zone, topologyKeys: [ZONE] }]);
      return node;
    },
    async snapshot(name) {
      const [apiVersion, snapshotHandle] = [`${GROUP}/v1`, `${w.id}-${name}`];
      backend.create(snapshotHandle);
      const status = { readyToUse: true, restoreSize: '1Gi', boundVolumeSnapshotContentName: snapshotHandle };
      const snapshot = await api.create({
        apiVersion,
        kind: 'VolumeSnapshot',
        metadata: { namespace: w.id, name },
        status,
      });
      await api.create({
        apiVersion,
        kind: 'VolumeSnapshotContent',
        metadata: { name: snapshotHandle },
        spec: { driver: w.driver, volumeSnapshotRef: { namespace: w.id, name, uid: snapshot.metadata.uid } },
        status: { snapshotHandle },
      });
      return snapshot;
    },
    async explain({ metadata: { namespace, name } }, ...flags) {
      const target = namespace ? [`pvc/${name}`, `--namespace=${namespace}`] : [`pv/${name}`];
      return (await cli(['explain', ...target, `--kubeconfig=${kubeconfig}`, ...flags])).stdout;
    },
  });
}

/** A `scenario` shares the file's driver and provisioner. One that runs `separately` has its own. */
export function provisioning(suite, flags = []) {
  const shared = useRig(suite, [PROVISIONER, ...flags]);
  const worldOf = async (rig) => withShorthands(await rig.world(), suite.cluster);
  async function apart(driverOptions, body) {
    const rig = await startRig(suite.cluster, driverOptions);
    const started = [];
    const run = async (more = [], options) =>
      started[started.push(await suite.cluster.run([PROVISIONER, ...rig.flags, ...more], options)) - 1];
    try {
      await body(await worldOf(rig), run);
    } finally {
      await Promise.all(started.map((child) => child.stop()));
      await rig.stop();
    }
  }
  return {
    shared,
    scenario: (name, body) => test.concurrent(name, async () => body(await worldOf(shared.rig))),
    separately: (name, driverOptions, body) => test.concurrent(name, () => apart(driverOptions, body), 240_000),
  };
}
