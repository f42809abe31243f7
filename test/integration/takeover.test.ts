import { expect } from '@jest/globals';
import { chartOn } from '../support/chart.ts';
import { cli } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { explainer } from './explain/scenes.ts';
import { startChurn } from './migration/churn.ts';
import { runUpstreamWithAccounts } from './migration/upstream.ts';

const suite = useCluster();
const { alone } = suite;

const TAKEOVER = { takeover: { enabled: true } };
const command = (...args) => cli(args, { KUBECONFIG: suite.cluster.kubeconfig });
const blocked = (ours, reason, controller = 'attach-detach') =>
  eventually(`${controller} is blocked: ${reason}`, () =>
    ours.metric('volume_controllers_blocked', { controller, reason }),
  );
const count = (ours, wanted) => ours.logs().filter(({ message }) => message === wanted).length;

/** A test with the chart's objects in its world's namespace. */
const withChart = (name, values, body) =>
  alone(
    name,
    async (w, run) => {
      const chart = await chartOn(suite.cluster, w.id, values);
      await body(w, run, chart).finally(chart.unlock);
    },
    400_000,
  );

withChart('from upstream to a takeover and back, under churn and with no restart', TAKEOVER, async (w, run, chart) => {
  const upstream = await runUpstreamWithAccounts(suite.cluster);
  const churn = await startChurn(w);
  try {
    const ours = await run(chart.flags, { ready: false });
    await blocked(ours, 'InterlockNotInForce');
    await churn.progress();
    expect([count(ours, 'started'), await ours.isReady()]).toEqual([0, false]);
    expect(await w.api.list('Lease', { namespace: w.id })).toEqual([]);

    await chart.lock();
    await eventually('all three have started', () => count(ours, 'started') === 3);
    await churn.progress();
    expect(await ours.metric('volume_controllers_foreign_writes_total')).toBe(0);
    expect([churn.faults, await ours.isReady()]).toEqual([[], true]);
    const { findings } = JSON.parse((await command('doctor', '-o', 'json')).stdout);
    expect(findings.find(({ reason }) => reason.startsWith('BuiltIn')).message).toContain('admission policy');
    expect(findings.map(({ reason }) => reason)).not.toContain('TwoWriters');

    // As docs/takeover.md asks where there is no mutating policy, no pod leaves its node now. New ones keep coming.
    await churn.pause();
    await churn.onlyAnchors();
    expect(await ours.stop('SIGTERM')).toBe(0);
    churn.resume();
    await chart.unlock();
    await churn.pause();
    churn.resume();
    await churn.pause();
    await churn.onlyAnchors();
    expect([churn.harm(), churn.mounted(), upstream.alive()]).toEqual([[], 3, true]);
  } finally {
    churn.stop();
    await upstream.stop();
  }
});

withChart(
  'it stops while the policy is gone, and until resumed if upstream is exempt',
  TAKEOVER,
  async (w, run, chart) => {
    await chart.lock();
    const replicas = [await run(chart.flags)];
    const [ours] = replicas;
    await w.bound('before');
    await chart.unlock();
    await blocked(ours, 'InterlockNotInForce', 'pv-binder');
    await eventually('all three have stopped', () => count(ours, 'stopped') === 3);
    const waiting = await w.volume('waiting');
    await consistently('nothing is written', async () => (await w.phase(waiting)) === 'Pending');
    expect((await command('doctor')).stdout).toMatch(/pv-binder is blocked, and writes nothing: the admission policy/);
    await chart.lock();
    await w.reaches(waiting, 'Available');
    replicas.push(await run(chart.flags));

    // An administrator's request passes the policy, as that of an exempt account would.
    const path = `/api/v1/persistentvolumes/${waiting.metadata.name}/status?fieldManager=k3s`;
    await w.api.json('PATCH', path, { status: { phase: 'Failed' } }, 'application/merge-patch+json');
    await blocked(ours, 'TwoWriters', 'pv-binder');
    const { message } = await w.event(
      waiting,
      'TwoWriters',
      /stood down.*attach-detach-controller,.*binder-controller,.*expander-controller$/,
    );
    expect(await ours.isReady()).toBe(false);
    const late = await w.volume('late');
    await consistently('no replica writes', async () => (await w.phase(late)) === 'Pending', 3);
    await blocked(replicas[1], 'TwoWriters', 'pv-binder');
    expect(await Promise.all(replicas.map((replica) => replica.stop('SIGTERM')))).toEqual([0, 0]);

    await blocked(await run(chart.flags, { ready: false }), 'TwoWriters', 'pv-binder');
    const { stdout } = await command('doctor');
    const [resume] = /kubectl annotate [^"]+/.exec(message);
    expect([stdout, await w.phase(late)]).toEqual([expect.stringContaining(resume), 'Pending']);
    await explainer(suite).follow({ steps: [resume] });
    await w.reaches(late, 'Available');
  },
);

withChart('an in-tree iSCSI volume refuses the takeover of attach-detach', TAKEOVER, async (w, run, chart) => {
  const source = { iscsi: { targetPortal: '127.0.0.1:3260', iqn: 'iqn.2001-04.com.example:a', lun: 0 } };
  const volume = await w.volume('disk', { source });
  expect(await command('preflight', '--takeover')).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(`volume ${volume.metadata.name} is an in-tree iSCSI`),
  });
  expect((await command('preflight', '--takeover', '--controllers=pv-binder')).code).toBe(0);

  await chart.lock();
  const ours = await run(chart.flags, { ready: false });
  await blocked(ours, 'InTreeVolumes');
  await w.api.remove(volume);
  await eventually('it is ready', ours.isReady);
  expect((await command('preflight', '--takeover')).code).toBe(0);
});

withChart("a process waits while another installation's Lease is live", {}, async (w, run, chart) => {
  const first = await run(['--leader-elect=true', '--leader-elect-resource-namespace=default']);
  await eventually('the first leads', () => count(first, 'started') === 3);
  const refusal = command('preflight', `--leader-elect-resource-namespace=${w.id}`);
  const second = await run(chart.flags);
  await blocked(second, 'OtherInstallation');
  await w.bound('first');
  expect(await refusal).toMatchObject({
    code: 1,
    stdout: expect.stringContaining('holds Lease default/volume-controllers-pv-binder'),
  });
  expect(count(second, 'started')).toBe(0);

  await first.stop('SIGTERM');
  await w.bound('second');
});
