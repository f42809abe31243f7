import { expect } from '@jest/globals';
import { cli, UPSTREAM_VOLUME_CONTROLLERS } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';
import { startChurn } from './migration/churn.ts';

const suite = useCluster();
const { alone } = suite;

const FLAG =
  '--controllers=*,-persistentvolume-attach-detach-controller,-persistentvolume-binder-controller,-persistentvolume-expander-controller';
const DIVERGENCES = 'volume_controllers_dry_run_divergences_total';
const FOREIGN_WRITES = 'volume_controllers_foreign_writes_total';
const ELECTION = ['--leader-elect=true', '--leader-elect-lease-duration=120s', '--leader-elect-renew-deadline=100s'];
const PROTECTION_AND_EPHEMERAL = ['pv-protection', 'pvc-protection'];
const UPSTREAM_LEASE = { kind: 'Lease', metadata: { namespace: 'kube-system', name: 'kube-controller-manager' } };

const command = (...args) => cli(args, { KUBECONFIG: suite.cluster.kubeconfig });
const preflight = (...flags) => command('preflight', '--probe-namespace=default', ...flags);
const doctor = async () => JSON.parse((await command('doctor', '-o', 'json')).stdout).findings;
const reasonsOf = (findings) => findings.filter(({ reason }) => reason !== 'Retained').map(({ reason }) => reason);
const startedAll = (ours, count = 3) =>
  eventually(
    'all controllers have started',
    () => ours.logs().filter(({ message }) => message === 'started').length === count,
  );

/** With leader election, as in a real cluster. Its predecessor's Lease is removed to spare the wait for its end. */
async function startUpstream(controllers) {
  await suite.cluster.api.remove(UPSTREAM_LEASE);
  return suite.cluster.runUpstream(controllers, [
    ...ELECTION,
    ...['--kube-api-qps=200', '--kube-api-burst=300', '--pvclaimbinder-sync-period=1s'],
  ]);
}

alone('preflight reads the flags of a visible kube-controller-manager, and keeps their other items', async (w) => {
  const pod = (flag) =>
    w.pod('kube-controller-manager-a', undefined, [], {
      metadata: { namespace: 'kube-system' },
      containers: [{ name: 'manager', image: 'manager', command: ['/usr/bin/kube-controller-manager', flag] }],
    });
  const stock = await pod('--controllers=*,bootstrapsigner,-attachdetach');
  const refused = await preflight();
  expect(refused.code).toBe(1);
  expect(refused.stdout).toContain('attach-detach: off');
  const flag = refused.stdout.trim().split('\n').at(-1);
  expect(flag).toBe(FLAG.replace('*', '*,bootstrapsigner'));
  expect((await preflight('--controllers=attach-detach')).code).toBe(0);

  await w.api.remove(stock);
  const changed = await pod(flag);
  expect((await preflight()).code).toBe(0);
  expect(reasonsOf(await doctor())).toEqual(['BuiltInControllersOff']);
  await w.api.remove(changed);
});

alone(
  'from upstream through a dry run to ours and back, under churn, as docs/guides/migration.md says',
  async (w, run) => {
    let upstream = await startUpstream([...UPSTREAM_VOLUME_CONTROLLERS, ...PROTECTION_AND_EPHEMERAL]);
    let churn;
    try {
      // With no volume yet, only the probe can see it.
      expect((await command('preflight')).stdout).toContain('pv-binder: cannot tell');
      const refused = await preflight('--probe-timeout=60s');
      expect(refused).toMatchObject({
        code: 1,
        stdout: expect.stringContaining('kube-controller-manager answered a probe claim'),
      });
      expect(refused.stdout.trim().split('\n').at(-1)).toBe(FLAG);
      expect(await w.api.list('PersistentVolumeClaim', { namespace: 'default' })).toEqual([]);

      // 1. A dry run beside it, with rights to read only.
      churn = await startChurn(w);
      const rules = [{ apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list', 'watch'] }];
      const dryRun = ['--dry-run', `--kubeconfig=${await suite.cluster.kubeconfigWith('reader', rules)}`];
      const observer = await run([...dryRun, '--dry-run-grace-period=30s']);
      await churn.progress();
      await churn.pause();
      const actions = observer.logs().flatMap(({ message, action }) => (message === 'would act' ? action : []));
      expect(actions).toEqual(expect.arrayContaining(['reserve-volume', 'attach', 'update-node', 'release']));
      // Once upstream is done, nothing may be outstanding even with no grace at all.
      await eventually('upstream has finished', async () => (await command('doctor')).code === 0, 120);
      const strict = await run([...dryRun, '--dry-run-grace-period=1ms']);
      await startedAll(strict);
      await consistently('no divergence', async () => (await strict.metric(DIVERGENCES)) === 0);
      expect(await observer.metric(DIVERGENCES)).toBe(0);
      await Promise.all([observer.stop(), strict.stop()]);
      expect((await doctor()).find(({ reason }) => reason === 'BuiltInControllersActive').message).toContain(
        'attach-detach, pv-binder',
      );

      // 2. The built-in controllers go off, and the others stay.
      churn.resume();
      await churn.progress();
      await upstream.stop('SIGTERM');
      upstream = await startUpstream(PROTECTION_AND_EPHEMERAL);
      expect(await preflight('--probe-timeout=500ms')).toMatchObject({ code: 0 });

      // 3. Ours take over.
      const ours = await run(ELECTION);
      await churn.progress();
      expect(await ours.metric(FOREIGN_WRITES)).toBe(0);
      expect(ours.logs().filter(({ level }) => level === 'error')).toEqual([]);

      // And back: ours stop first.
      expect(await ours.stop('SIGTERM')).toBe(0);
      await upstream.stop('SIGTERM');
      upstream = await startUpstream([...UPSTREAM_VOLUME_CONTROLLERS, ...PROTECTION_AND_EPHEMERAL]);
      await churn.progress();
      await churn.pause();
      await eventually(
        'only the anchors are attached',
        async () => (await w.api.list('VolumeAttachment')).length === 3,
      );
      expect(churn.mounted()).toBe(3);
      expect(churn.faults).toEqual([]);

      // Ours again by mistake, now beside it. They lose every race, being paused, and then see who won.
      const second = await run(ELECTION);
      await startedAll(second);
      second.signal('SIGSTOP');
      const { volume, claim } = await w.bound('contested');
      const node = await w.node('contested');
      await w.pod('contested', node, [claim]);
      await w.attachRequested(volume, node);
      second.signal('SIGCONT');
      for (const controller of ['attach-detach', 'pv-binder'])
        await eventually(`${controller} sees a foreign write`, () => second.metric(FOREIGN_WRITES, { controller }));
      const events = () => w.api.list('Event', { fieldSelector: 'reason=TwoWriters' });
      await eventually('both have raised an event', async () => (await events()).length >= 2);
      for (const { message } of await events()) expect(message.split(' ').at(-1)).toBe(FLAG);
      await eventually('doctor sees it too', async () => (await doctor())[0].reason === 'TwoWriters');
    } finally {
      churn?.stop();
      await upstream.stop();
    }
  },
  600_000,
);

alone("old entries, and the writes of kube-controller-manager's other controllers, raise no alarm", async (w, run) => {
  const asUpstream = (path, patch) =>
    w.api.json('PATCH', `/api/v1/${path}?fieldManager=kube-controller-manager`, patch, 'application/merge-patch+json');
  const [node, volume] = await Promise.all([
    w.node('a', { metadata: { annotations: { unmanaged: 'true' } } }),
    w.volume('data'),
  ]);
  const [nodePath, volumePath] = [`nodes/${node.metadata.name}/status`, `persistentvolumes/${volume.metadata.name}`];
  await asUpstream(nodePath, { status: { volumesAttached: [{ name: diskOf(volume), devicePath: '' }] } });
  await asUpstream(volumePath, { spec: { claimRef: { namespace: w.id, name: 'old', uid: 'old' } } });
  await asUpstream(`${volumePath}/status`, { status: { phase: 'Released' } });
  const ours = await run(['--controllers=attach-detach,pv-binder']);
  await startedAll(ours, 2);

  await asUpstream(nodePath, { status: { conditions: [{ type: 'Ready', status: 'Unknown' }] } });
  await asUpstream(volumePath, { metadata: { finalizers: ['kubernetes.io/pv-protection'] } });
  await w.api.patch(volume, { spec: { claimRef: { uid: null } } });
  await w.reaches(volume, 'Available');
  expect(await ours.metric(FOREIGN_WRITES, { controller: 'pv-binder' })).toBe(0);

  // The same watch brings this change after the harmless one, so a count of one shows that only it was counted.
  await asUpstream(nodePath, { status: { volumesAttached: [{ name: `${diskOf(volume)}-2`, devicePath: '' }] } });
  // One Node is no evidence, since its kubelet could be posing.
  const second = await w.node('b', { metadata: { annotations: { unmanaged: 'true' } } });
  await asUpstream(`nodes/${second.metadata.name}/status`, {
    status: { volumesAttached: [{ name: diskOf(volume), devicePath: '' }] },
  });
  // The flag leaves the built-in expand controller on, since nobody else runs it.
  await w.event(
    second,
    'TwoWriters',
    /status\.volumesAttached.*=\*,-[\w-]+detach-controller,-[\w-]+binder-controller$/,
  );
  expect(await ours.metric(FOREIGN_WRITES, { controller: 'attach-detach' })).toBe(1);
});

alone('a dry run writes nothing, takes no Lease, and counts what nobody does', async (w, run) => {
  const leases = async () =>
    (await w.api.list('Lease')).filter(({ metadata }) => metadata.name.startsWith('volume-controllers'));
  for (const lease of await leases()) await w.api.remove(lease);
  const volume = await w.api.patchStatus(await w.volume('data'), { phase: 'Available' });
  const claim = await w.claim('data');
  const dryRun = await run(['--dry-run', '--leader-elect=true', '--dry-run-grace-period=200ms']);
  const divergent = () =>
    dryRun.metric('volume_controllers_dry_run_divergent', { controller: 'pv-binder', action: 'reserve-volume' });
  await eventually('the bind is a divergence', divergent);
  const told = dryRun.logs().filter(({ key }) => key === `${w.id}/data`);
  expect(told.map(({ level, message, intent }) => [level, message.split(':')[0], intent])).toEqual([
    ['info', 'would act', volume.metadata.name],
    ['warn', 'divergence', volume.metadata.name],
  ]);
  expect([await w.api.get(volume), await w.api.get(claim)]).toEqual([volume, claim]);
  expect(await leases()).toEqual([]);
  expect(await dryRun.metrics()).not.toMatch(/method="(POST|PUT|PATCH|DELETE)"/);

  await w.api.remove(claim);
  await eventually('it is no longer outstanding', async () => !(await divergent()));
  expect(await dryRun.metric(DIVERGENCES, { controller: 'pv-binder' })).toBeGreaterThanOrEqual(1);
});
