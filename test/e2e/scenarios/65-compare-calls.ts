import assert from 'node:assert/strict';
import { join } from 'node:path';
import { sha256 } from '../../../pkg/sandbox/csi-driver/backend.ts';
import { BUSYBOX, DRIVER, nodeRef, start, STATE, until } from '../cluster.ts';
import { createApp } from '../workloads.ts';

export const title = 'the driver gets the same calls from the volume manager as from a kubelet';

const VIRTUAL = 'node-virtual';

/** Two pods share a volume, it grows, and they leave. Returns the driver's calls without the names that must differ. */
async function script(cluster, app, { node, root, hasKubelet }, volumeMode) {
  const { api, backend } = cluster;
  const name = `${node}-${volumeMode.toLowerCase()}`;
  const volumeHandle = `${app.id}-${name}`;
  const block = volumeMode === 'Block';
  backend.create(volumeHandle, { bytes: 2 ** 26, block, storage: 'ext4' });
  const secret = { name: 'key', namespace: app.id };
  const secrets = { nodeStageSecretRef: secret, nodePublishSecretRef: secret, nodeExpandSecretRef: secret };
  const csi = { driver: DRIVER, volumeHandle, fsType: 'ext4', volumeAttributes: { tier: 'gold' }, ...secrets };
  const sized = { size: '64Mi', volumeMode };
  const volume = await app.volume(name, { ...sized, source: { csi }, mountOptions: ['noatime'] });
  const claim = await app.claim(name, { ...sized, volumeName: volume.metadata.name });
  await app.until(claim, 'is bound', ({ status }) => status.phase === 'Bound');

  const names = [
    [volumeHandle, 'VOLUME'],
    [sha256(volumeHandle), 'DIGEST'],
    [root, 'ROOT'],
    [name, 'NAME'],
    [node, 'NODE'],
  ];
  const published = (count) =>
    until(`${count} targets`, () => Object.keys(backend.onNode(volumeHandle, node).targets).length === count);
  async function startPod(role, count, readOnly = false) {
    const use = block
      ? { volumeDevices: [{ name: 'data', devicePath: '/dev/data' }] }
      : { volumeMounts: [{ name: 'data', mountPath: '/data' }] };
    const pod = await api.create({
      kind: 'Pod',
      metadata: { namespace: app.id, name: `${name}-${role}` },
      spec: {
        nodeName: node,
        securityContext: { fsGroup: 7 },
        containers: [{ name: 'app', image: BUSYBOX, ...use }],
        volumes: [{ name: 'data', persistentVolumeClaim: { claimName: name, readOnly } }],
      },
    });
    names.push([pod.metadata.uid, `UID-${role}`]);
    await published(count);
    if (hasKubelet) await app.runsOn(pod, node);
    return pod;
  }
  async function stopPod(pod, count) {
    await api.remove(pod, hasKubelet ? 1 : 0);
    await published(count);
  }
  const detached = () => until('it is detached', () => !backend.volume(volumeHandle).attached[node]);

  const writer = await startPod('writer', 1);
  const reader = await startPod('reader', 2, true);
  await stopPod(writer, 1);
  await stopPod(reader, 0);
  await detached();
  // It grows while no container holds it, which every kernel allows.
  await api.patch(claim, { spec: { resources: { requests: { storage: '128Mi' } } } });
  await app.until(
    claim,
    'is handed over',
    ({ status }) => status.allocatedResourceStatuses?.storage === 'NodeResizePending',
  );
  const grower = await startPod('grower', 1);
  await app.until(claim, 'has grown', ({ status }) => status.capacity.storage === '128Mi');
  await stopPod(grower, 0);
  await detached();

  const calls = backend.calls().filter(({ volumeId }) => volumeId === volumeHandle);
  const anonymous = (call) =>
    JSON.parse(names.reduce((text, [from, to]) => text.replaceAll(from, to), JSON.stringify(call)));
  return calls
    .map(({ method, request }) => anonymous({ method, ...request }))
    .filter((call, index, all) => JSON.stringify(call) !== JSON.stringify(all[index - 1]));
}

export default async function (cluster) {
  const { api, backend, kubeconfig } = cluster;
  const app = await createApp(cluster, 'compare');
  const driver = { kind: 'CSIDriver', metadata: { name: DRIVER } };
  await api.patch(driver, { spec: { podInfoOnMount: true } });
  await api.create({ kind: 'Secret', metadata: { namespace: app.id, name: 'key' }, stringData: { key: 'value' } });
  await api.create({ ...nodeRef(VIRTUAL), spec: { taints: [{ key: 'virtual', effect: 'NoSchedule' }] } });
  const [socket, root] = [join(STATE, 'virtual.sock'), join(STATE, 'virtual')];
  const programs = [
    start('virtual-driver', process.execPath, [
      ...['dist/test-driver.js', 'serve', `--folder=${backend.folder}`, `--name=${DRIVER}`],
      ...[`--socket=${socket}`, `--node-id=${VIRTUAL}`],
    ]),
    start('volume-manager', process.execPath, [
      ...['dist/volume-controllers.js', 'run', '--controllers=volume-manager', '--metrics-bind-address=0'],
      ...[`--kubeconfig=${kubeconfig}`, `--csi-address=${socket}`, `--node-name=${VIRTUAL}`, `--root-dir=${root}`],
    ]),
  ];
  const sides = [
    { node: 'node-a', root: '/var/lib/kubelet', hasKubelet: true },
    { node: VIRTUAL, root, hasKubelet: false },
  ];
  const compare = async (volumeMode) => {
    const [kubelet, ours] = await Promise.all(sides.map((side) => script(cluster, app, side, volumeMode)));
    console.log(`    ${volumeMode}: ${kubelet.map(({ method }) => method.replace('Volume', '')).join(' ')}`);
    return { kubelet, ours };
  };
  try {
    const results = await Promise.all(['Filesystem', 'Block'].map(compare));
    assert.deepEqual(
      results.map(({ ours }) => ours),
      results.map(({ kubelet }) => kubelet),
    );
  } finally {
    await Promise.all(programs.map((program) => program.stop()));
    await api.remove(nodeRef(VIRTUAL));
    await api.patch(driver, { spec: { podInfoOnMount: false } });
  }
}
