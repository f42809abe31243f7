import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { afterAll, beforeAll, expect } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { chartOn, releaseOn } from '../support/chart.ts';
import { cli } from '../support/cluster.ts';
import { startGateway } from '../support/proxy.ts';
import { useCluster } from '../support/suite.ts';
import { holdUpstreamLease, UPSTREAM_LEASE } from '../support/upstream-lease.ts';
import { consistently, eventually, sleep } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';
import { explainer } from './explain/scenes.ts';

const suite = useCluster();
const { alone } = suite;

const TAKEOVER = { takeover: { enabled: true } };
const command = (...args) => cli(args, { KUBECONFIG: suite.cluster.kubeconfig });
const blocked = (ours, reason, controller = 'attach-detach') =>
  eventually(`${controller} is blocked: ${reason}`, () =>
    ours.metric('volume_controllers_blocked', { controller, reason }),
  );
const count = (ours, wanted) => ours.logs().filter(({ message }) => message === wanted).length;

const SHORT = '--takeover-claim-duration=12s';
const finds = (reason, pattern = /./) =>
  eventually(
    `doctor finds ${reason} ${pattern}`,
    async () => {
      const { findings } = JSON.parse((await command('doctor', '-o', 'json')).stdout);
      const found = findings.find((each) => each.reason === reason && pattern.test(each.message));
      if (!found) throw new Error(JSON.stringify(findings, undefined, 2));
      return found;
    },
    45,
    500,
  );

const ANCHOR = { name: 'anchor' };
let upstream;
beforeAll(async () => {
  const { api } = suite.cluster;
  upstream = await holdUpstreamLease(api);
  // Tests delete the chart's bindings, and without this one that would freeze the API server's copy of the Lease.
  const resourceRules = [{ apiGroups: ['none'], apiVersions: ['v1'], resources: ['none'], operations: ['CREATE'] }];
  const paramKind = { apiVersion: 'coordination.k8s.io/v1', kind: 'Lease' };
  const spec = { paramKind, matchConstraints: { resourceRules }, validations: [{ expression: 'true' }] };
  await api.create({ kind: 'ValidatingAdmissionPolicy', metadata: ANCHOR, spec });
  const binding = { policyName: ANCHOR.name, validationActions: ['Deny'] };
  await api.create({ kind: 'ValidatingAdmissionPolicyBinding', metadata: ANCHOR, spec: binding });
});
afterAll(() => upstream?.stop());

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

withChart(
  'doctor says who is in charge, and why a controller that has never led is blocked',
  TAKEOVER,
  async (w, run, chart) => {
    const ours = await run([...chart.flags, SHORT], { ready: false });
    await blocked(ours, 'InterlockNotInForce');
    expect([count(ours, 'started'), await ours.isReady()]).toEqual([0, false]);
    expect(
      await finds('ControllerDown', /attach-detach is blocked, and writes nothing: the admission policy/),
    ).toMatchObject({
      remedy: `kubectl get pods,leases -n ${w.id}`,
    });

    upstream.manager = 'kubelite';
    await chart.lock();
    expect(
      await finds(
        'BuiltInControllersActive',
        /^kube-controller-manager is in charge of attach-detach: .*Ours is blocked.*kubelite/,
      ),
    ).toMatchObject({
      advice: expect.not.stringContaining('takeover.enabled'),
      remedy: `kubectl get pods -n ${w.id}`,
    });
    upstream.manager = 'kube-controller-manager';
    await finds('BuiltInControllersOff', /^volume-controllers is in charge of attach-detach, pv-binder, expand/);
    expect(await ours.metric('volume_controllers_takeover_in_force')).toBe(3);

    const removal = { metadata: { annotations: { 'volume-controllers/attach-detach-until': null } } };
    await expect(w.api.remove(UPSTREAM_LEASE)).rejects.toThrow(/has a claim on this Lease/);
    await expect(w.api.patch(UPSTREAM_LEASE, removal)).rejects.toThrow(/has a claim on this Lease/);
    expect(upstream.restarts).toBe(0);

    await ours.stop('SIGTERM');
    await finds('HandingBack', /^nobody is in charge of attach-detach/);
    await finds('BuiltInControllersActive', /^kube-controller-manager is in charge of attach-detach.*run out/);
    expect(upstream.restarts).toBe(1);
  },
);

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

withChart(
  'an in-tree iSCSI volume stops no takeover, and preflight lets none end by accident',
  TAKEOVER,
  async (w, run, chart) => {
    const source = { iscsi: { targetPortal: '127.0.0.1:3260', iqn: 'iqn.2001-04.com.example:a', lun: 0 } };
    await w.volume('disk', { source, size: '1Mi' });
    await chart.lock();
    const [preflight] = await Promise.all([command('preflight', '--takeover'), run([...chart.flags, SHORT])]);
    expect(preflight.code).toBe(0);
    await w.workload();
    // As in an upgrade that forgets takeover.enabled.
    expect(await command('preflight')).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('attach-detach: still on (a takeover shuts it out'),
    });
  },
);

alone('preflight refuses a takeover that could not be left, and names the flag', async () => {
  const refuses = async (why, ...flags) => {
    const { code, stdout } = await command('preflight', '--takeover', ...flags);
    expect([code, stdout]).toEqual([1, expect.stringMatching(why)]);
    expect(stdout.trim().split('\n').at(-1)).toMatch(/^--controllers=\*,-persistentvolume-attach-detach-controller,/);
  };
  const reader = await suite.cluster.kubeconfigWith('reader', [{ apiGroups: ['*'], resources: ['*'], verbs: ['get'] }]);
  await refuses(/may not be claimed.*cannot patch/, `--kubeconfig=${reader}`);
  upstream.manager = 'k3s';
  await eventually('k3s renews', async () =>
    JSON.stringify(await suite.cluster.api.get(UPSTREAM_LEASE)).includes('k3s'),
  );
  await refuses(/k3s runs kube-controller-manager in the API server's process/);
  upstream.stop();
  await suite.cluster.api.remove(UPSTREAM_LEASE);
  await refuses(/holds no Lease/);
  upstream = await holdUpstreamLease(suite.cluster.api);
});

alone(
  'an upgrade from a policy that needs no claim never lets the built-in controller in; a frozen one shuts nobody out',
  async (w, run) => {
    const { api } = suite.cluster;
    const node = await w.node('a');
    const rules = [{ apiGroups: [''], resources: ['nodes', 'nodes/status'], verbs: ['get', 'patch'] }];
    const kubeconfig = await suite.cluster.kubeconfigWith('built-in', rules);
    const { kubectl } = await findPrograms(['kubectl']);
    const patch = JSON.stringify({ status: { volumesAttached: [{ name: 'stale', devicePath: '' }] } });
    const args = ['patch', 'node', node.metadata.name, '--subresource=status', '--dry-run=server', '-p', patch];
    const isShutOut = () =>
      promisify(execFile)(kubectl, args, { env: { KUBECONFIG: kubeconfig, HOME: suite.cluster.plane.folder } }).then(
        ({ stdout }) => stdout.includes('no change'),
        ({ stderr }) => stderr.includes('in place of kube-controller-manager'),
      );
    const release = releaseOn(suite.cluster, w.id, { interlock: { extraUsers: ['built-in'] } });
    await release.install();
    await eventually('it is shut out', isShutOut);
    expect((await command('preflight', '--takeover', `--probe-namespace=${w.id}`)).stdout).toContain(
      'shut out already',
    );
    const takeOver = () => release.install('--set=takeover.enabled=true');
    const [flags] = await Promise.all([takeOver(), consistently('it stays shut out', isShutOut, 5)]);
    const ours = await run([...flags, SHORT]);
    // It is ready before that, if it first waits out the Leases that an earlier test has left.
    await eventually('all three have started', () => count(ours, 'started') === 3);
    await takeOver();
    await consistently('an upgrade changes nothing', async () => (await ours.isReady()) && isShutOut(), 2);

    // The last bindings that name a Lease go during a claim, against the advice.
    const [removal] = /kubectl delete .*/.exec(await release.helm('get', 'notes', w.id));
    await api.remove({ kind: 'ValidatingAdmissionPolicyBinding', metadata: ANCHOR });
    await explainer(suite).follow({ steps: [removal] });
    await blocked(ours, 'InterlockNotInForce');
    await eventually('the claim is old', async () => {
      const { metadata, spec } = await api.get(UPSTREAM_LEASE);
      return Date.parse(metadata.annotations['volume-controllers/attach-detach-until']) < Date.parse(spec.renewTime);
    });
    await takeOver();
    // A server that does not freeze lets the takeover go on.
    const why = await eventually('it says why, or works', async () =>
      /^ok|Restart every API server/.exec(await (await ours.http('/readyz')).text()),
    );
    expect(await isShutOut()).toBe(why[0] === 'ok');

    await Promise.all([ours.stop('SIGTERM'), release.uninstall()]);
    for (const lease of await api.list('Lease')) if (lease.metadata.name.startsWith('volume-')) await api.remove(lease);
    await explainer(suite).follow(await finds('PoliciesLeftBehind'));
    expect((await api.list('ValidatingAdmissionPolicy')).map(({ metadata }) => metadata.name)).toEqual([ANCHOR.name]);
  },
  200_000,
);

withChart("a process waits while another installation's Lease is live", {}, async (w, run, chart) => {
  const first = await run(['--leader-elect=true', '--leader-elect-resource-namespace=default']);
  await eventually('the first leads', () => count(first, 'started') === 3);
  const refusal = command('preflight', `--leader-elect-resource-namespace=${w.id}`, `--probe-namespace=${w.id}`);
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

alone(
  "a tenant's Lease stalls neither run nor preflight, although it copies ours and no policy refuses it",
  async (w, run) => {
    const spec = () => ({
      holderIdentity: 'tenant',
      leaseDurationSeconds: 3600,
      renewTime: new Date().toISOString().replace('Z', '000Z'),
    });
    const name = 'volume-controllers-pv-binder';
    const tenant = await createWorld(suite.cluster);
    const lease = await w.api.create({ kind: 'Lease', metadata: { namespace: tenant.id, name }, spec: spec() });
    const renewing = setInterval(() => w.api.patch(lease, { spec: spec() }).catch(() => undefined), 500);
    try {
      const inOurs = `--leader-elect-resource-namespace=${w.id}`;
      const flags = ['--leader-elect=true', '--controllers=pv-binder', inOurs];
      const [first, standby, preflight] = await Promise.all([
        run(flags),
        run(flags),
        command('preflight', '--takeover', inOurs, `--probe-namespace=${w.id}`),
      ]);
      expect(preflight.code).toBe(0);
      await w.bound('first');
      const { metadata } = await w.api.get({ kind: 'Lease', metadata: { namespace: w.id, name } });
      await w.api.patch(lease, { metadata: { annotations: metadata.annotations } });
      await (count(first, 'started') ? first : standby).stop('SIGTERM');
      await w.bound('second');
    } finally {
      clearInterval(renewing);
    }
  },
);

alone('a detach whose disk has left the Node is finished at a shutdown', async (w, run) => {
  let onNodePatch;
  const gateway = await startGateway(suite.cluster.plane, {
    intercept: ({ method, path }, _reply, pass) =>
      method === 'PATCH' && path.includes(`/nodes/${w.id}-`) && onNodePatch?.().then(() => pass()),
  });
  try {
    const ours = await run([gateway.flag]);
    const { node, volume, pod } = await w.workload();
    onNodePatch = () => (ours.signal('SIGTERM'), sleep(500));
    await w.api.remove(pod);
    expect(await ours.exited).toBe(0);
    expect([await w.isReported(volume, node), await w.isHeld(volume, node)]).toEqual([false, false]);
  } finally {
    gateway.close();
  }
});
