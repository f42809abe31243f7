import { hostname } from 'node:os';
import { expect, test } from '@jest/globals';
import { GI, startRig } from '../csi/harness.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';

const suite = useCluster();
const BOTH = '--controllers=expand,csi-attacher';
const CALLS = 'csi_sidecar_operations_seconds_count';
const rule = (group, ...resources) => ({ apiGroups: [group], resources, verbs: ['*'] });
/** Like a driver's chart at one replica: no Leases, and nothing of VolumeAttributesClasses. */
const NARROW = [
  rule('', 'persistentvolumes', 'persistentvolumeclaims', 'persistentvolumeclaims/status', 'pods', 'events'),
  rule('storage.k8s.io', 'volumeattachments', 'volumeattachments/status', 'csinodes'),
];

/** `body` gets a world with a driver of this name, and a way to start the sidecar controllers with some rights. */
const swap = (title, name, body) =>
  test.concurrent(title, async () => {
    const rig = await startRig(suite.cluster, { name });
    const w = await rig.world();
    const children = [];
    async function run(flags, { rules, ready } = {}) {
      const account = rules && (await suite.cluster.kubeconfigWith(`${w.id}-${children.length}`, rules));
      const common = [BOTH, ...rig.flags, `--leader-election-namespace=${w.id}`];
      const all = [...common, ...(account ? [`--kubeconfig=${account}`] : []), ...flags];
      const child = await suite.cluster.run(all, { ready });
      children.push(child);
      return child;
    }
    await body(w, run).finally(() => Promise.all([...children.map((child) => child.stop()), rig.stop()]));
  });

const grown = (w, volume) => w.until(volume, 'has grown', ({ spec }) => spec.capacity.storage === '2Gi');

swap(
  'exits at once with the rights that are missing, and the flags that do without them',
  undefined,
  async (w, run) => {
    const rules = [{ ...NARROW[0], resources: NARROW[0].resources.filter((name) => name !== 'pods') }, NARROW[1]];
    const controllers = await run(['--leader-election'], { rules, ready: false });
    await eventually('it exits', () => !controllers.alive());
    expect(await controllers.stop()).toBe(2);
    const lastLine = controllers.output().trim().split('\n').at(-1);
    expect(lastLine).toContain('list, watch pods (not needed with --handle-volume-inuse-error=false)');
    expect(lastLine).toContain(
      `list, watch, update, create leases in namespace ${w.id} (not needed with --leader-election=false`,
    );
  },
);

swap(
  'resizes without the right to read attributes classes, and tells a claim that needs one',
  undefined,
  async (w, run) => {
    await run(['--leader-election=false'], { rules: NARROW });
    const { volume, claim } = await w.pair();
    await w.grow(claim, '2Gi');
    await grown(w, volume);
    if (suite.cluster.minor < 34) return;
    await w.api.patch(claim, { spec: { volumeAttributesClassName: 'fast' } });
    await w.event(claim, 'VolumeModifyFailed', /right to list and watch volumeattributesclasses/);
  },
);

swap('with VolumeAttributesClass=false it resizes, and leaves classes alone', undefined, async (w, run) => {
  const controllers = await run(['-feature-gates=VolumeAttributesClass=false'], { rules: NARROW });
  const { volume, claim } = await w.pair();
  await w.api.patch(claim, { spec: { volumeAttributesClassName: 'fast' } });
  await w.grow(claim, '2Gi');
  await grown(w, volume);
  expect((await w.api.get(claim)).status.modifyVolumeStatus).toBeUndefined();
  expect(await w.events(claim, 'VolumeModifyFailed')).toEqual([]);
  expect(controllers.output()).not.toContain('volumeattributesclasses');
  expect(await controllers.metrics()).not.toContain('migrated=');
});

swap("holds EBS's resizer Lease under the bare host name, and still only once", 'ebs.csi.aws.com', async (w, run) => {
  const lease = { kind: 'Lease', metadata: { namespace: w.id, name: 'external-resizer-ebs-csi-aws-com' } };
  const leads = (child) => child.metric('leader_election_master_status', { name: lease.metadata.name });
  const flags = ['--controllers=expand', '--leader-election'];
  const first = await run(flags);
  await eventually('the first leads', () => leads(first));
  const second = await run(flags);
  const { spec } = await w.api.get(lease);
  await w.until(lease, 'is renewed', (now) => now.spec.renewTime !== spec.renewTime);
  await consistently('only the first leads', async () => (await leads(first)) && !(await leads(second)));
  expect(spec.holderIdentity).toBe(hostname());

  await first.stop('SIGTERM');
  await eventually('the second leads', () => leads(second));
  // A sidecar of the same host name takes the Lease for its own, and keeps its annotations.
  await w.api.patch(lease, { spec: { renewTime: '2030-01-01T00:00:00.000000Z', leaseDurationSeconds: 3600 } });
  await eventually('the second yields', async () => !(await leads(second)));
});

swap("gives Portworx the volume's secret, and labels calls as migrated or not", 'pxd.portworx.com', async (w, run) => {
  const controllers = await run([]);
  const { name, namespace } = await w.secret('token', { 'auth-token': 'secret' });
  const annotations = { 'openstorage.io/auth-secret-name': name, 'openstorage.io/auth-secret-namespace': namespace };
  w.backend.create('px', { bytes: GI });
  const inTree = await w.volume('old', { metadata: { annotations }, source: { portworxVolume: { volumeID: 'px' } } });
  const node = await w.node('a');
  await w.csiNode(node, [{ name: w.driver, nodeID: 'a' }]);
  const source = { persistentVolumeName: inTree.metadata.name };
  const spec = { attacher: w.driver, nodeName: node.metadata.name, source };
  await w.api.create({ kind: 'VolumeAttachment', metadata: { name: w.id }, spec });
  const native = await w.pair();
  for (const claim of [await w.bind(inTree, 'old'), native.claim]) await w.grow(claim, '2Gi');
  await Promise.all([grown(w, inTree), grown(w, native.volume)]);

  for (const method of ['ControllerPublishVolume', 'ControllerExpandVolume']) {
    expect(Object.keys((await w.called('px', method))[0].secrets)).toEqual(['auth-token']);
    const labels = { method_name: `/csi.v1.Controller/${method}`, migrated: 'true' };
    await eventually(`${method} is counted`, () => controllers.metric(CALLS, labels));
  }
  const expansions = { method_name: '/csi.v1.Controller/ControllerExpandVolume', migrated: 'false' };
  expect(await controllers.metric(CALLS, expansions)).toBe(1);
});
