import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { describe, it } from 'node:test';
import { API_ROWS } from '../../../controllers/registry.ts';
import manifest from '../../../package.json' with { type: 'json' };
import { CHART, COMMANDS, RELEASE } from '../commands.ts';
import { MONITORING, PROTECTION_AND_EPHEMERAL, ofKind, render } from '../render.ts';
import { run } from '../shell.ts';

const on = { enabled: true };
const EVERYTHING = {
  ...MONITORING,
  networkPolicy: on,
  tests: on,
  controllers: Object.fromEntries(PROTECTION_AND_EPHEMERAL.map((name) => [name, on])),
};
const podSpecs = (objects) =>
  ofKind(objects, 'Deployment', 'Job', 'Pod').map(({ spec }) => spec.template?.spec ?? spec);
const deployments = async (values) =>
  Object.fromEntries(
    ofKind(await render(values), 'Deployment').map(({ metadata, spec }) => [
      metadata.name.slice(RELEASE.length + 1),
      { ...spec, ...spec.template.spec, ...spec.template.spec.containers[0] },
    ]),
  );

for (const version of [3, 4]) {
  const helm = process.env[`HELM_${version}`];
  describe(`Helm ${version}`, () => {
    it('lints every mode without a remark', async () => {
      for (const values of [{}, EVERYTHING, { ...EVERYTHING, allInOne: true }, { ...EVERYTHING, dryRun: on }]) {
        const output = await run(helm, ['lint', '--strict', CHART, '--values=-'], { input: JSON.stringify(values) });
        assert.doesNotMatch(output, /\[(INFO|WARNING|ERROR)\]/);
      }
    });

    for (const [values, named] of [
      [{ replica: 3 }, /replica\b/],
      [{ replicas: 'two' }, /replicas/],
      [{ dryRun: { enable: true } }, /enable\b/],
      [{ dryRun: true }, /dryRun/],
      [{ dryRun: { gracePeriod: 60 } }, /gracePeriod/],
      [{ controllers: { attachDetach: on } }, /attachDetach/],
      [{ controllers: { expand: { enabled: 'no' } } }, /expand.enabled/],
      [{ controllers: { 'attach-detach': { forceDetachTimeout: '6 min' } } }, /forceDetachTimeout/],
      [{ image: { repository: 'host:5000/image:1.0' } }, /image.repository/],
      [{ image: { pullPolicy: 'always' } }, /pullPolicy/],
      [{ resources: { limit: { memory: '1Gi' } } }, /limit\b/],
      [{ resources: { limits: { memory: '1GB' } } }, /memory/],
      [{ metrics: { servicemonitor: on } }, /servicemonitor/],
      [{ image: { tag: 1.5 } }, /image.tag/],
      [{ apiServer: { host: 'https://a:6443' } }, /apiServer.host/],
      [{ controllers: { 'attach-detach': { unhealthyNodeThreshold: 55 } } }, /unhealthyNodeThreshold/],
      [{ podLabels: { tier: 1 } }, /tier/],
      [{ allInOne: true, controllers: { expand: { replicas: 1 } } }, /controllers.expand.replicas has no effect/],
    ])
      it(`refuses ${JSON.stringify(values)} by name`, () =>
        assert.rejects(render(values, { helm }), ({ output }) => named.test(output)));
  });
}

describe('the chart', () => {
  it('renders alike with both versions of Helm', async () => {
    const sorted = async (helm) => (await render(EVERYTHING, { helm })).map((each) => JSON.stringify(each)).sort();
    assert.deepEqual(await sorted(process.env.HELM_3), await sorted(process.env.HELM_4));
  });

  it('runs each of the three controllers twice, under its own account and with no volume', async () => {
    const all = await deployments();
    assert.deepEqual(Object.keys(all), ['attach-detach', 'expand', 'pv-binder']);
    for (const [name, { replicas, args, serviceAccountName, volumes }] of Object.entries(all)) {
      assert.deepEqual([replicas, serviceAccountName, volumes], [2, `${RELEASE}-${name}`, undefined]);
      assert.ok(args.includes(`--controllers=${name}`));
    }
  });

  it('leaves a controller that is off out of the Deployments, the preflight, the alerts and the test', async () => {
    const objects = await render({ ...MONITORING, tests: on, controllers: { 'pv-binder': { enabled: false } } });
    assert.deepEqual(ofKind(objects, 'Pod', 'PersistentVolume'), []);
    assert.doesNotMatch(JSON.stringify(objects), /volume-controllers-pv-binder|recycler|--controllers=[^"]*pv-binder/);
    const off = Object.fromEntries(['attach-detach', 'expand', 'pv-binder'].map((name) => [name, { enabled: false }]));
    await assert.rejects(render({ controllers: off }), /every controller is switched off/);
  });

  it("lays a controller's values over the shared ones, and no other's", async () => {
    const own = { replicas: 0, resources: { limits: { memory: '2Gi' } }, extraArgs: ['--b'] };
    const all = await deployments({ extraArgs: ['--a'], controllers: { expand: own } });
    assert.deepEqual([all.expand.replicas, all.expand.args.slice(-2)], [0, ['--a', '--b']]);
    assert.deepEqual(all.expand.resources, { ...all['pv-binder'].resources, limits: { memory: '2Gi' } });
    assert.deepEqual([all['pv-binder'].resources.limits.memory, all['pv-binder'].args.at(-1)], ['1Gi', '--a']);
  });

  it('runs everything in one Deployment with allInOne', async () => {
    const controllers = { 'attach-detach': { forceDetachTimeout: 'never' }, expand: { extraArgs: ['--b'] } };
    const all = await deployments({ allInOne: true, extraArgs: ['--a'], controllers });
    const { args } = all['all-in-one'];
    assert.deepEqual(Object.keys(all), ['all-in-one']);
    assert.ok(args.includes('--controllers=attach-detach,expand,pv-binder'));
    assert.deepEqual(args.slice(-3), ['--disable-force-detach-on-timeout', '--a', '--b']);
  });

  it('replaces nothing as an add-on, whatever else the values say', async () => {
    const objects = await render({
      ...EVERYTHING,
      mode: 'add-on',
      takeover: on,
      failover: on,
    });
    const running = ofKind(objects, 'Deployment').map(({ metadata, spec }) => [metadata.name, spec.replicas]);
    const added = API_ROWS.filter(({ twin, companion }) => !twin && !companion).map(({ name }) => [
      `${RELEASE}-${name}`,
      2,
    ]);
    assert.deepEqual(running.sort(), added.sort());
    assert.deepEqual(ofKind(objects, 'Job', 'Pod', 'FlowSchema', 'ValidatingAdmissionPolicy'), []);
    assert.doesNotMatch(JSON.stringify(objects), /kube-system|system-cluster-critical/);
  });

  it('runs both kinds in mode both, less a controller that is switched off', async () => {
    const all = await deployments({ mode: 'both' });
    assert.deepEqual(
      [all.expand.priorityClassName, all['statefulset-claims'].replicas],
      ['system-cluster-critical', 2],
    );
    const less = await deployments({ mode: 'both', controllers: { 'statefulset-claims': { enabled: false } } });
    assert.equal(less['statefulset-claims'], undefined);
  });

  it('has the growth policies only where the server has their API, and something grows claims', async () => {
    const flags = ['--api-versions=admissionregistration.k8s.io/v1/MutatingAdmissionPolicy'];
    const count = async (values, options = { flags }) =>
      ofKind(await render(values, options), 'MutatingAdmissionPolicy').length;
    const mode = 'add-on';
    assert.equal(await count({ mode }), 2);
    assert.equal(await count({ mode, growthPolicies: { newClaims: true } }), 4);
    assert.equal(await count({ mode }, {}), 0);
    for (const values of [{}, { mode, dryRun: on }, { mode, growthPolicies: { enabled: false } }])
      assert.equal(await count(values), 0);
  });

  it('passes a force-detach timeout only when one is given', async () => {
    const flags = async (own) =>
      (await deployments({ controllers: { 'attach-detach': own } }))['attach-detach'].args.filter((flag) =>
        flag.includes('force-detach'),
      );
    assert.deepEqual(await flags({}), []);
    assert.deepEqual(await flags({ forceDetachTimeout: '6m' }), ['--force-detach-timeout=6m']);
  });

  it('has no hook, budget or second replica in a dry run, and no preflight when told so', async () => {
    const dry = await render({ dryRun: on });
    assert.deepEqual(ofKind(dry, 'Job', 'Pod', 'PodDisruptionBudget'), []);
    for (const { spec } of ofKind(dry, 'Deployment'))
      assert.ok(spec.replicas === 1 && spec.template.spec.containers[0].args.includes('--dry-run'));
    assert.deepEqual(ofKind(await render({ preflight: { enabled: false } }), 'Job'), []);
  });

  it('gives every pod, hooks included, the image, the pull secrets and a read-only root', async () => {
    const digest = `sha256:${'0'.repeat(64)}`;
    const image = { repository: 'host:5000/a/b', tag: '1.10', digest };
    const specs = podSpecs(await render({ image, tests: on, imagePullSecrets: [{ name: 'pull' }] }));
    assert.equal(specs.length, 5);
    for (const { imagePullSecrets, containers } of specs) {
      assert.deepEqual([imagePullSecrets, containers[0].image], [[{ name: 'pull' }], `host:5000/a/b:1.10@${digest}`]);
      assert.equal(containers[0].securityContext.readOnlyRootFilesystem, true);
    }
  });

  it("keeps users' text as text, and their labels out of the selectors", async () => {
    const text = 'a: "b" {{ c }} #d\ne';
    const labels = { team: 'true', 'app.kubernetes.io/name': 'other' };
    const values = { commonLabels: labels, podLabels: labels, commonAnnotations: { text }, extraArgs: [text] };
    const objects = await render({ ...EVERYTHING, ...values }, { release: '123' });
    for (const { metadata } of objects)
      assert.deepEqual([metadata.labels.team, metadata.annotations.text], ['true', text]);
    for (const { spec } of ofKind(objects, 'Deployment')) {
      assert.deepEqual(
        { ...spec.template.metadata.labels, ...spec.selector.matchLabels },
        spec.template.metadata.labels,
      );
      assert.equal(spec.template.spec.containers[0].args.at(-1), text);
    }
  });

  it('makes valid and distinct names from any release name', async () => {
    const names = [];
    for (const release of ['1.x', `${'a'.repeat(52)}b`, `${'a'.repeat(52)}c`]) {
      for (const { kind, metadata } of await render(EVERYTHING, { release })) {
        assert.match(metadata.name, /^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$/);
        // The policies share their names on purpose.
        if (!kind.includes('AdmissionPolicy')) names.push(`${kind} ${metadata.name}`);
      }
    }
    assert.equal(new Set(names).size, names.length);
  });

  it("runs the image of the package's version", async () => {
    for (const { containers } of podSpecs(await render()))
      assert.equal(containers[0].image, `volume-controllers:${manifest.version}`);
  });
});

for (const page of ['README.md', 'docs/guides/install.md']) {
  it(`${page} shows the commands that the end-to-end test runs`, () => {
    const text = readFileSync(page, 'utf8').replace(/ *\\\n */g, ' ');
    for (const command of Object.values(COMMANDS)) assert.ok(text.includes(command), `it lacks: ${command}`);
  });
}
