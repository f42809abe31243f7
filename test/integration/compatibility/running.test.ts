import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import { load } from 'js-yaml';
import { GI, startRig } from '../../csi/harness.ts';
import { useCluster } from '../../support/suite.ts';
import { eventually } from '../../support/wait.ts';
import { createWorld, OUT_OF_SERVICE } from '../../support/world.ts';
import { fixture, fixturePath, runProgram } from './released.ts';

const suite = useCluster();
const { alone } = suite;
let rig;
beforeAll(async () => void (rig = await startRig(suite.cluster, { name: 'disk.csi.example.com', nodeId: 'id' })));
afterAll(() => rig?.stop());

const FLAGS = fixture('flags.yaml');
const BUILT_IN = 'attach-detach,pv-binder,expand,pvc-protection,pv-protection,vac-protection,ephemeral-volume';
const TEXT = expect.any(String);
const TIME = expect.stringMatching(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/);
const DISK = 'kubernetes.io/iscsi/127.0.0.1:3260:iqn.2001-04.com.example:disk:0';
const MOUNTED = { volumesInUse: [DISK], volumesAttached: [{ name: DISK, devicePath: '' }] };

const asArguments = (values) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);
const onCluster = (program, ...args) => runProgram(program, [...args, `--kubeconfig=${suite.cluster.kubeconfig}`]);
const command = (...args) => onCluster('volume-controllers', ...args);
const leases = async () =>
  (await suite.cluster.api.list('Lease')).map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);

/** Every listed flag of a command, set to its default or else to the value given here. */
function everyFlag(name, values) {
  const { kubeconfig } = suite.cluster;
  const context = load(readFileSync(kubeconfig, 'utf8'))['current-context'];
  const given = { kubeconfig, context, 'force-detach-timeout': '6m', ...values };
  const all = Object.fromEntries(Object.entries(FLAGS[name]).map(([flag, initial]) => [flag, given[flag] ?? initial]));
  expect(Object.keys(all).filter((flag) => all[flag] === null)).toEqual([]);
  return asArguments(all);
}

// This comes first, because doctor finds nothing only while the cluster is empty.
alone('explain, doctor and preflight take every flag, and exit 0 if nothing blocks', async (w) => {
  const { metadata } = await w.node('a');
  const values = { namespace: w.id, 'probe-namespace': w.id, 'probe-timeout': '100ms' };
  for (const [program, name, ...target] of [
    ['volume-controllers', 'explain', `node/${metadata.name}`],
    ['volume-controllers', 'doctor'],
    ['volume-controllers', 'preflight'],
    ['kubectl-volumes', 'explain', 'node', metadata.name],
    ['kubectl-volumes', 'doctor'],
  ]) {
    const result = await runProgram(program, [name, ...target, ...everyFlag(name, values)]);
    expect({ program, name, ...result }).toMatchObject({ code: 0, stderr: '' });
  }
});

// This comes before any controller runs, because a write of ours in the same second would outweigh it.
alone('preflight exits 1 if kube-controller-manager has just written to a volume', async (w) => {
  const volume = await w.volume('data');
  const path = `/api/v1/persistentvolumes/${volume.metadata.name}/status?fieldManager=kube-controller-manager`;
  await w.api.json('PATCH', path, { status: { phase: 'Available' } }, 'application/merge-patch+json');
  const result = await command('preflight');
  await w.api.remove(volume);
  expect(result).toMatchObject({ code: 1, stderr: '' });
});

alone('run takes every flag, logs JSON, and exits 0 on SIGTERM', async (w, run) => {
  await w.node('a');
  const listed = everyFlag('run', {
    controllers:
      'attachdetach,persistentvolume-attach-detach-controller,persistentvolume-binder,' +
      'persistentvolume-binder-controller,persistentvolume-expander,persistentvolume-expander-controller,' +
      'persistentvolumeclaim-protection-controller,-persistentvolume-protection-controller,' +
      '-volumeattributesclass-protection-controller,ephemeral-volume-controller,csi-attacher,volume-manager,*',
    'metrics-bind-address': '0',
    'leader-elect-resource-namespace': w.id,
    'pv-recycler-pod-template-filepath-nfs': fixturePath('recycler-pod.yaml'),
    'pv-recycler-pod-template-filepath-hostpath': fixturePath('recycler-pod.yaml'),
    'csi-address': `unix://${rig.socket}`,
    timeout: '1m',
    'retry-interval-start': '1s',
    'retry-interval-max': '1m',
    'default-fstype': 'ext4',
    'node-name': `${w.id}-a`,
    'root-dir': suite.cluster.plane.file(`${w.id}-root`),
    'leader-election': 'true',
    'leader-election-namespace': w.id,
    'leader-election-lease-duration': '15s',
    'leader-election-renew-deadline': '10s',
    'leader-election-retry-period': '2s',
    'http-endpoint': '0',
    'metrics-address': '0',
    'logging-format': 'json',
  });
  const hidden = asArguments(fixture('hidden-flags.yaml'));
  const goSpellings = ['-v=2', '-v', '2', '-timeout=1m', '--leader-election', '--profiling=0'];
  const child = await run([...listed, ...hidden, ...goSpellings], { ready: false });
  const lease = `${w.id}/external-resizer-disk-csi-example-com`;
  await eventually('it leads or has exited', async () => !child.alive() || (await leases()).includes(lease));
  expect(child.alive() || child.output()).toBe(true);
  expect(await child.stop('SIGTERM')).toBe(0);
  expect(child.logs()).toContainEqual(expect.objectContaining({ level: 'info' }));
  for (const line of child.logs())
    expect(line).toMatchObject({ time: TIME, level: expect.stringMatching(/^(error|warn|info)$/), message: TEXT });
});

test.each([
  ['no such command', ['repair']],
  ['no such flag', ['doctor', '--no-such-flag']],
  ['a wrong value', ['run', '--metrics-bind-address=0', '--backoff-max=soon']],
  ['a flag that cannot be honoured', ['run', '--metrics-bind-address=0', '--leader-elect-resource-name=one']],
  ['no such target', ['explain', 'pod/absent']],
  ['no such context, for doctor', ['doctor', '--context=absent']],
  ['no such context, for preflight', ['preflight', '--context=absent']],
])('exits 2 for %s', async (_, args) => {
  expect(await command(...args)).toMatchObject({ code: 2, stdout: '' });
});

alone('run exits 1 if the volume manager finds a live kubelet', async (w, run) => {
  const { name } = (await w.node('a')).metadata;
  const renewTime = new Date().toISOString().replace('Z', '000Z');
  const spec = { holderIdentity: name, leaseDurationSeconds: 600, renewTime };
  await w.api.create({ kind: 'Lease', metadata: { name, namespace: 'kube-node-lease' }, spec });
  const own = [`--node-name=${name}`, `--root-dir=${suite.cluster.plane.file(`${w.id}-root`)}`];
  const child = await run([...rig.flags, '--controllers=volume-manager', ...own], { ready: false });
  expect(await child.exited).toBe(1);
});

alone('explain and doctor keep their JSON, and exit 1 if something blocks', async (w) => {
  await w.storageClass({ provisioner: 'kubernetes.io/no-provisioner' });
  await w.api.patchStatus(await w.volume('small'), { phase: 'Available' });
  await w.pod('app', undefined, [await w.claim('data', { size: '2Gi' })]);
  await w.node('dead', { status: { ...MOUNTED, conditions: [{ type: 'Ready', status: 'Unknown' }] } });
  const [explained, short, doctor] = await Promise.all([
    command('explain', 'pod/app', '-n', w.id, '-o', 'json'),
    onCluster('kubectl-volumes', 'pod/app', `-n${w.id}`, '-ojson'),
    command('doctor', '-o', 'json'),
  ]);
  expect([explained, short, doctor].map(({ code }) => code)).toEqual([1, 1, 1]);

  const findingIn = ({ stdout }, pattern) => JSON.parse(stdout).findings.find(({ reason }) => pattern.test(reason));
  const common = { message: TEXT, actor: TEXT, advice: TEXT, remedy: expect.stringMatching(/^kubectl /) };
  const claim = { kind: 'pvc', name: 'data', namespace: w.id };
  for (const result of [explained, short, doctor]) {
    expect(findingIn(result, /^NoMatchingVolume$/)).toMatchObject({
      ...common,
      severity: 'blocking',
      object: claim,
      since: TIME,
      nearest: [{ volume: `${w.id}-small`, mismatches: [{ field: 'capacity', has: '1Gi', wanted: '2Gi' }] }],
    });
  }
  expect(JSON.parse(explained.stdout).chain).toMatchObject([
    { kind: 'pod', name: 'app', namespace: w.id, state: TEXT, children: [{ ...claim, state: TEXT, children: [] }] },
  ]);
  expect(findingIn(doctor, /^NodeUnreachable$/)).toMatchObject({ ...common, deadline: TIME });
  expect(findingIn(doctor, /^BuiltInControllers/)).toMatchObject({ ...common, severity: 'info' });
  expect(findingIn(doctor, /^BuiltInControllers/)).not.toHaveProperty('object');
});

/** The released metrics that a scrape lacks. A label without a value may have any, and further labels are allowed. */
function missingFrom(text, released) {
  const rows = text.split('\n');
  return released.filter((line) => {
    const [type, name, ...labels] = line.split(' ');
    const series = type === 'histogram' ? `${name}_bucket` : name;
    const pairs = labels.map(
      (label) => new RegExp(`[{,]${label.includes('=') ? label.replace('=', '="') : `${label}=`}"`),
    );
    const isSample = (row) => row.split(/[{ ]/)[0] === series && pairs.every((pair) => pair.test(row));
    return !rows.includes(`# TYPE ${name} ${type}`) || !rows.some(isSample);
  });
}

alone('every controller keeps its Lease, its metrics and its health endpoints', async (_, run) => {
  const { cluster } = suite;
  const metrics = fixture('metrics.yaml');
  const expectMetrics = (child, ...groups) =>
    eventually(`the metrics of ${groups}`, async () => {
      const released = groups.flatMap((group) => metrics[group]);
      expect(missingFrom(await child.metrics(), released)).toEqual([]);
      return true;
    });

  // A metric shows its labels only once it has a sample, so each object here provokes one.
  const w = await createWorld(cluster, { id: 'live', driver: rig.name });
  const node = await w.node('a');
  await w.node('unreachable', { status: { ...MOUNTED, conditions: [{ type: 'Ready', status: 'Unknown' }] } });
  await w.node('fenced', { taints: [OUT_OF_SERVICE], status: MOUNTED });
  await w.volume('malformed', { size: '1e200' });
  await w.volume('free', { storageClassName: 'free' });
  const released = { persistentVolumeReclaimPolicy: 'Delete', claimRef: { namespace: w.id, name: 'gone', uid: 'u' } };
  await w.volume('undeletable', { ...released, source: { nfs: { server: '127.0.0.1', path: '/export' } } });
  const deleted = await w.volume('deleted', released);
  await w.claim('unbound', { storageClassName: '', size: '9Gi' });

  const dryRun = await run(['--dry-run', '--dry-run-grace-period=1ms']);
  await expectMetrics(dryRun, 'process', 'dry-run');
  await dryRun.stop();

  // Without the right to write events, it drops them.
  const kubeconfig = await cluster.kubeconfigWith('no-events', [
    { apiGroups: ['storage.k8s.io', 'coordination.k8s.io'], resources: ['*'], verbs: ['*'] },
    {
      apiGroups: [''],
      resources: ['pods', 'nodes', 'persistentvolumes', 'persistentvolumeclaims', '*/status'],
      verbs: ['*'],
    },
  ]);
  const builtIn = await run([`--controllers=${BUILT_IN}`, '--leader-elect', `--kubeconfig=${kubeconfig}`]);
  const withDriver = await run([
    ...rig.flags,
    '--controllers=csi-attacher,expand,volume-manager',
    '--leader-elect',
    `--node-name=${node.metadata.name}`,
    `--root-dir=${cluster.plane.file('live-root')}`,
  ]);
  rig.backend.create('data', { bytes: GI });
  await w.pod('app', node, [(await w.bound('data')).claim]);
  await w.api.remove(await w.reaches(deleted, 'Released'));

  await expectMetrics(builtIn, 'process', 'built-in');
  await expectMetrics(withDriver, 'process', 'csi');
  await eventually('every Lease is taken', async () => {
    expect(await leases()).toEqual(expect.arrayContaining(fixture('leases.yaml')));
    return true;
  });
  for (const path of ['/healthz', '/readyz']) expect((await builtIn.http(path)).status).toBe(200);
});
