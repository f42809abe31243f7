// Runs the storage tests of Kubernetes' own `e2e.test` program against the cluster. See docs/internals/e2e.md.
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { launch } from '../../pkg/sandbox/control-plane/child.ts';
import { BUSYBOX, DRIVER, LOGS, writeState } from './cluster.ts';
import { run } from './shell.ts';

const external = (suite) => `External Storage .*Dynamic PV \\((default fs|\\w+ volmode)\\).*${suite}`;

/** Each is the focus of one process. They run side by side. */
const GROUPS = {
  'same-modes': external('multiVolume.* two volumes with the same'),
  'different-modes': external('multiVolume.* two volumes with different'),
  'shared-volume': external('multiVolume.* concurrently'),
  expand: external('volume-expand'),
  modify: external('volume-modify'),
  ephemeral: 'External Storage .*Generic Ephemeral-volume \\(default fs\\).* ephemeral should',
  protection: 'PVC? Protection',
  local: 'PersistentVolumes-local (\\[Volume type: dir\\]|StatefulSet|Pod with node different)',
};
/** It changes the default class, which the claims of the others would get. */
const AFTERWARDS = { retroactive: 'Retroactive StorageClass' };
/** The invalid class of that test names another driver, so our resizer never gives it to the driver to refuse. */
const SKIP = 'SELinux|Windows|VolumeSnapshot|Flaky|recover from invalid target VAC';

/** The tests that are chosen need only a shell from these images, and no registry is in reach. */
async function standInForImages(program) {
  const names = (await run(program, ['--list-images']))
    .split('\n')
    .filter((name) => /\/(busybox|agnhost|pause|nginx|glibc-dns-testing|jessie-dnsutils):/.test(name));
  for (const pid of (await run('pgrep', ['--exact', 'containerd'])).trim().split('\n')) {
    const address = `--address=/proc/${pid}/root/run/containerd/containerd.sock`;
    await run('ctr', [address, '--namespace=k8s.io', 'images', 'tag', '--force', BUSYBOX, ...names]);
  }
}

async function describeDriver({ api }) {
  const metadata = { name: 'upstream-suite' };
  await api.create({ kind: 'VolumeAttributesClass', metadata, driverName: DRIVER, parameters: { iops: '100' } });
  const isDefault = { annotations: { 'storageclass.kubernetes.io/is-default-class': 'true' } };
  await api.create({ kind: 'StorageClass', metadata: { ...metadata, ...isDefault }, provisioner: DRIVER });
  const able = 'persistence block exec multipods controllerExpansion nodeExpansion offlineExpansion'.split(' ');
  return writeState('test-driver.json', {
    StorageClass: { FromName: true },
    VolumeAttributesClass: { FromExistingClassName: metadata.name },
    DriverInfo: {
      Name: DRIVER,
      SupportedSizeRange: { Min: '64Mi' },
      // Many kernels do not let a container's root grow a mounted file system.
      Capabilities: { ...Object.fromEntries(able.map((name) => [name, true])), onlineExpansion: false },
    },
  });
}

/** Resolves with the tests that were not skipped. */
async function runGroup(program, flags, [name, focus]) {
  const report = join(LOGS, `upstream-${name}.json`);
  const own = [`--ginkgo.focus=${focus}`, `--ginkgo.json-report=${report}`];
  const child = launch(program, [...flags, ...own], join(LOGS, `upstream-${name}.log`));
  await child.exited;
  assert.ok(existsSync(report), `${program} wrote no report:\n${child.output().slice(-2000)}`);
  const [{ SpecReports }] = JSON.parse(readFileSync(report, 'utf8'));
  const tests = SpecReports.filter(
    ({ LeafNodeType, State }) => State !== 'skipped' && (LeafNodeType === 'It' || State !== 'passed'),
  );
  const failed = tests.filter(({ State }) => State !== 'passed');
  console.log(`    ${name}: ${tests.length - failed.length} passed, ${failed.length} failed`);
  for (const { ContainerHierarchyTexts, LeafNodeText, Failure } of failed)
    console.log(
      `      ${[...(ContainerHierarchyTexts ?? []), LeafNodeText].join(' ')}: ${Failure?.Message.slice(0, 300)}`,
    );
  return tests;
}

/** `program` is e2e.test. `focus` replaces the usual choice of tests. */
export async function runUpstreamSuite(cluster, { program, focus }) {
  const kubeconfig = `--kubeconfig=${cluster.kubeconfig}`;
  await standInForImages(program);
  const driver = `--storage.testdriver=${await describeDriver(cluster)}`;
  const flags = [kubeconfig, driver, '--provider=skeleton', '--ginkgo.no-color', '--ginkgo.v', `--ginkgo.skip=${SKIP}`];
  const tests = [];
  for (const groups of focus ? [{ chosen: focus }] : [GROUPS, AFTERWARDS])
    tests.push(...(await Promise.all(Object.entries(groups).map((group) => runGroup(program, flags, group)))).flat());
  const failures = tests.filter(({ State }) => State !== 'passed').length;
  assert.ok(tests.length > 0, 'no test was run');
  assert.equal(failures, 0, `${failures} of ${tests.length} tests failed`);
}
