import assert from 'node:assert/strict';
import { appendFileSync, cpSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { describe, it } from 'node:test';
import { CHART, RELEASE } from '../commands.ts';
import { ofKind, render } from '../render.ts';
import { run } from '../shell.ts';

const [on, off] = [{ enabled: true }, { enabled: false }];
const POLICIES = ['ValidatingAdmissionPolicy', 'ValidatingAdmissionPolicyBinding'];
const namesOf = (objects, ...kinds) => ofKind(objects, ...kinds).map(({ metadata }) => metadata.name);
const named = (objects, kind, name) =>
  ofKind(objects, kind).find(({ metadata }) => metadata.name === `${RELEASE}-${name}`);
const podOf = (objects, name) => named(objects, 'Deployment', name).spec.template.spec;
const argsOf = (objects, name) => podOf(objects, name).containers[0].args;

describe('the interlock', () => {
  it('has the same names in every release, for the controllers that write', async () => {
    const objects = await render({ controllers: { expand: off } }, { release: 'other' });
    const names = ['attach-detach', 'attach-detach-lease', 'keep-deleted', 'pv-binder', 'pv-binder-lease'];
    for (const kind of POLICIES)
      assert.deepEqual(
        namesOf(objects, kind).sort(),
        names.map((name) => `volume-controllers-${name}`),
      );
    for (const values of [{ dryRun: on, takeover: on }, { interlock: off }])
      assert.deepEqual(ofKind(await render(values), ...POLICIES), []);
    await assert.rejects(render({ interlock: off, takeover: on }), /takeover.enabled needs interlock.enabled/);
  });

  it('outlives a takeover in all that follows the claim, and in nothing that always refuses', async () => {
    const flags = ['--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy'];
    const policies = (await render({ takeover: on }, { flags })).filter(({ kind }) => kind.includes('AdmissionPolicy'));
    for (const { metadata, spec } of policies) {
      const isKept = metadata.annotations?.['helm.sh/resource-policy'] === 'keep';
      assert.equal(isKept, !metadata.name.endsWith('-lease'), metadata.name);
      assert.equal(Boolean(spec.paramKind ?? spec.paramRef), metadata.name.includes('takeover'), metadata.name);
    }
    await render({ takeover: { ...on, handBack: false } });
    await assert.rejects(render({ takeover: { ...on, handBack: true } }), /handBack/);
  });

  it('needs no Role in kube-system for a takeover, and no default that OpenShift or AKS Automatic refuses', async () => {
    const objects = await render({ takeover: on, tests: on });
    assert.deepEqual(
      objects.filter(({ metadata }) => metadata.namespace === 'kube-system'),
      [],
    );
    assert.doesNotMatch(JSON.stringify(objects), /runAsUser|runAsGroup|fsGroup|CriticalAddonsOnly/);
    assert.doesNotMatch(JSON.stringify(ofKind(await render(), 'ClusterRole')), /kube-controller-manager/);
  });

  it('mutates only in a takeover, on a server that can', async () => {
    const versions = async (values, served) => {
      const flags = served.map((each) => `--api-versions=admissionregistration.k8s.io/${each}/MutatingAdmissionPolicy`);
      const policies = ofKind(await render(values, { flags }), 'MutatingAdmissionPolicy');
      return policies.map(({ apiVersion }) => apiVersion.split('/')[1]);
    };
    assert.deepEqual(await versions({ takeover: on }, ['v1beta1', 'v1']), ['v1']);
    assert.deepEqual(await versions({ takeover: on }, ['v1beta1']), ['v1beta1']);
    assert.deepEqual(await versions({ takeover: on }, []), []);
    assert.deepEqual(await versions({}, ['v1']), []);
  });
});

describe('failover', () => {
  it("adds its flag, its rights and its Lease to attach-detach's process alone", async () => {
    const [without, objects] = await Promise.all([render(), render({ failover: on })]);
    assert.doesNotMatch(JSON.stringify(without), /failover|pods\/status|unhealthy-node/);
    assert.ok(argsOf(objects, 'attach-detach').includes('--enable-failover'));
    const { rules } = named(objects, 'ClusterRole', 'attach-detach');
    const verbsOn = (resource) => rules.find(({ resources }) => resources[0] === resource).verbs;
    assert.deepEqual([verbsOn('pods'), verbsOn('pods/status')], [['list', 'watch', 'get', 'delete'], ['patch']]);
    assert.ok(named(objects, 'Role', 'attach-detach').rules[0].resourceNames.includes('volume-controllers-failover'));
    for (const kind of ['Deployment', 'Role', 'ClusterRole'])
      assert.deepEqual(named(objects, kind, 'pv-binder'), named(without, kind, 'pv-binder'));
  });

  for (const [unhealthyNodeThreshold, passed] of [
    [0.55, '0.55'],
    ['0.3', '0.3'],
    ['off', 'off'],
    [false, 'off'],
  ])
    it(`passes the threshold ${JSON.stringify(unhealthyNodeThreshold)}`, async () => {
      const objects = await render({ controllers: { 'attach-detach': { unhealthyNodeThreshold } } });
      assert.ok(argsOf(objects, 'attach-detach').includes(`--unhealthy-node-threshold=${passed}`));
    });
});

describe("a platform's values", () => {
  it("use the platform's own account and rights", async () => {
    const objects = await render({ serviceAccount: { create: false, name: 'own' }, rbac: { create: false } });
    assert.deepEqual(ofKind(objects, 'ServiceAccount', 'Role', 'ClusterRole', 'RoleBinding', 'ClusterRoleBinding'), []);
    for (const { spec } of ofKind(objects, 'Deployment', 'Job'))
      assert.equal(spec.template.spec.serviceAccountName, 'own');
    await assert.rejects(render({ serviceAccount: { create: false } }), /serviceAccount.name must name/);

    const shared = await render({ serviceAccount: { name: 'one', annotations: { a: 'b' } }, preflight: off });
    const accounts = ofKind(shared, 'ServiceAccount').map(({ metadata }) => [metadata.name, metadata.annotations]);
    assert.deepEqual(accounts, [['one', { a: 'b' }]]);
  });

  it('schedule each controller by itself, and keep the spread by host and the short tolerations', async () => {
    const own = { nodeSelector: { pool: 'a' }, tolerations: [{ operator: 'Exists' }], priorityClassName: '' };
    const objects = await render({ controllers: { expand: own } });
    const [expand, binder] = [podOf(objects, 'expand'), podOf(objects, 'pv-binder')];
    assert.deepEqual([expand.nodeSelector, expand.priorityClassName], [own.nodeSelector, undefined]);
    assert.deepEqual(expand.tolerations[0], own.tolerations[0]);
    assert.deepEqual(binder.nodeSelector, { 'kubernetes.io/os': 'linux' });
    assert.equal(binder.tolerations.find(({ key }) => key.endsWith('/unreachable')).tolerationSeconds, 5);
    assert.equal(binder.topologySpreadConstraints.at(-1).whenUnsatisfiable, 'DoNotSchedule');
  });

  it("give each controller its own port on the host's network, and every pod the direct address", async () => {
    const objects = await render({ hostNetwork: true, apiServer: { host: '10.9.8.7' }, dnsPolicy: 'Default' });
    const pods = ofKind(objects, 'Deployment', 'Job').map(({ spec }) => spec.template.spec);
    for (const { hostNetwork, dnsPolicy, containers } of pods) {
      assert.deepEqual([hostNetwork, dnsPolicy], [true, 'Default']);
      assert.deepEqual(
        containers[0].env.map(({ value }) => value),
        ['10.9.8.7', '6443'],
      );
    }
    assert.deepEqual(
      pods.flatMap(({ containers }) => containers[0].ports?.[0].containerPort ?? []).sort(),
      [8080, 8081, 8082],
    );
  });

  it('set probes, containers, a numeric tag and minAvailable', async () => {
    const sidecar = { name: 'proxy', image: 'proxy' };
    const objects = await render({
      image: { tag: 20261225 },
      startupProbe: off,
      livenessProbe: { periodSeconds: 30 },
      extraContainers: [sidecar],
      podDisruptionBudget: { minAvailable: 1 },
    });
    const [{ image, startupProbe, livenessProbe }, extra] = podOf(objects, 'expand').containers;
    assert.deepEqual([image, startupProbe, extra], ['volume-controllers:20261225', undefined, sidecar]);
    assert.deepEqual([livenessProbe.periodSeconds, livenessProbe.failureThreshold], [30, 6]);
    const { minAvailable, maxUnavailable } = named(objects, 'PodDisruptionBudget', 'expand').spec;
    assert.deepEqual([minAvailable, maxUnavailable], [1, undefined]);
  });

  it('scrape over TLS from another namespace', async () => {
    const relabeling = { action: 'labeldrop', regex: 'a' };
    const serviceMonitor = { ...on, namespace: 'watch', relabelings: [relabeling], metricRelabelings: [relabeling] };
    const objects = await render({ metrics: { serviceMonitor, tls: { ...on, secretName: 'tls' } } });
    const [{ metadata, spec }] = ofKind(objects, 'ServiceMonitor');
    const [{ scheme, relabelings, metricRelabelings }] = spec.endpoints;
    assert.deepEqual([metadata.namespace, spec.namespaceSelector.matchNames], ['watch', [RELEASE]]);
    assert.deepEqual([scheme, relabelings[1], metricRelabelings], ['https', relabeling, [relabeling]]);
    const { volumes, containers } = podOf(objects, 'expand');
    assert.deepEqual([volumes[0].secret.secretName, containers[0].readinessProbe.httpGet.scheme], ['tls', 'HTTPS']);
    await assert.rejects(render({ metrics: { tls: on } }), /needs metrics.tls.secretName/);
  });
});

it('`helm upgrade --reuse-values` from 0.1.0 is refused, since its default timeout would apply to every driver', async (t) => {
  const chart = mkdtempSync(join(tmpdir(), 'chart-'));
  t.after(() => rmSync(chart, { recursive: true }));
  cpSync(CHART, chart, { recursive: true });
  cpSync('test/integration/compatibility/v1/values.yaml', join(chart, 'values.yaml'));
  for (const helm of [process.env.HELM_3, process.env.HELM_4])
    await assert.rejects(render({}, { chart, helm }), /upgrade with --reset-then-reuse-values/);
});

it('a controller with no twin gets a Deployment and rights, and alone it replaces nothing', async (t) => {
  const chart = mkdtempSync(join(tmpdir(), 'chart-'));
  t.after(() => rmSync(chart, { recursive: true }));
  cpSync(CHART, chart, { recursive: true });
  rmSync(join(chart, 'values.schema.json'));
  appendFileSync(join(chart, 'files/controllers.yaml'), 'extra: { portOffset: 20, rights: { pods: [list] } }\n');
  const off = { enabled: false };
  const controllers = { 'attach-detach': off, 'pv-binder': off, expand: off, extra: on };
  const alone = await render({ controllers }, { chart });
  assert.ok(podOf(alone, 'extra').containers[0].args.includes('--controllers=extra'));
  assert.deepEqual(ofKind(alone, 'ClusterRole')[0].rules[0], { apiGroups: [''], resources: ['pods'], verbs: ['list'] });
  assert.doesNotMatch(JSON.stringify(alone), /kube-system|AdmissionPolicy|preflight/);

  const beside = await render({ controllers: { extra: on }, takeover: on }, { chart });
  assert.doesNotMatch(JSON.stringify(ofKind(beside, 'ValidatingAdmissionPolicy', 'Job')), /[-=,]extra/);
  assert.equal(namesOf(beside, 'ValidatingAdmissionPolicy').filter((name) => name.includes('takeover')).length, 3);
});

it('the release script names what is wrong with its arguments', async () => {
  await assert.rejects(run('hack/release.sh', []), /usage: /);
  await assert.rejects(run('hack/release.sh', ['https://localhost']), /with no scheme or tag/);
  const env = { ...process.env, BUILDER: 'missing' };
  await assert.rejects(run('hack/release.sh', ['localhost:1'], { env }), /no image builder named missing/);
});
