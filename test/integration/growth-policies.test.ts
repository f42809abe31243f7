// The any-cluster install, with real Helm and kubectl, and the real StatefulSet controller. See docs/guides/grow-a-statefulset.md.
import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { beforeAll, describe, expect } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { helmOf } from '../support/tools.ts';
import { mutatingPolicyFlags } from '../support/cluster.ts';
import { asking, LIMIT, markBound, requests, setManifest, SIZES } from '../support/stateful-sets.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';

const programs = await findPrograms(['kubectl']);
const apiServerFlags = await mutatingPolicyFlags();
const RELEASE = ['vc', 'charts/volume-controllers', '--namespace=vc', '--set=mode=add-on'];

(apiServerFlags ? describe : describe.skip)('with MutatingAdmissionPolicy', () => {
  const suite = useCluster({ apiServerFlags });

  function tool(program, args, input) {
    const { kubeconfig, plane } = suite.cluster;
    const env = { ...process.env, KUBECONFIG: kubeconfig, KUBECACHEDIR: plane.file('cache') };
    return new Promise((resolve, reject) =>
      execFile(program, args, { env }, (error, output) => (error ? reject(error) : resolve(output))).stdin.end(input),
    );
  }
  const kubectl = (args, object) => tool(programs.kubectl, args, object && JSON.stringify(object));
  const apply = (object, ...flags) => kubectl(['apply', '--validate=false', '-f', '-', ...flags], object);

  /** Installs or upgrades a chart that holds just these objects. */
  function release(w, version, objects, ...flags) {
    const chart = suite.cluster.plane.file(`chart-${w.id}`);
    mkdirSync(`${chart}/templates`, { recursive: true });
    writeFileSync(`${chart}/Chart.yaml`, JSON.stringify({ apiVersion: 'v2', name: 'app', version: '1.0.0' }));
    writeFileSync(`${chart}/templates/all.yaml`, objects.map((each) => JSON.stringify(each, null, 1)).join('\n---\n'));
    return tool(helmOf(version), [
      'upgrade',
      '--install',
      'app',
      chart,
      `--namespace=${w.id}`,
      '--disable-openapi-validation',
      ...flags,
    ]);
  }

  const WAYS = {
    'kubectl apply': (w, ...objects) => apply({ apiVersion: 'v1', kind: 'List', items: objects }),
    'server-side apply': (w, ...objects) => apply({ apiVersion: 'v1', kind: 'List', items: objects }, '--server-side'),
    'Helm 3': (w, ...objects) => release(w, 3, objects),
    'Helm 4': (w, ...objects) => release(w, 4, objects),
  };

  const sizes = (w, wanted) => eventually('the sizes', async () => expect(await requests(w)).toEqual(wanted) ?? true);
  const db = (w, templates, options) => setManifest(w, 'db', templates, { replicas: 1, ...options });
  const asked = async (w) => (await w.api.get(db(w, {}))).metadata.annotations?.[SIZES];
  const podsOf = async (w) => (await w.api.list('Pod', { namespace: w.id })).map(({ metadata }) => metadata.uid);
  const claimRef = (w, name) => ({ kind: 'PersistentVolumeClaim', metadata: { namespace: w.id, name } });
  const bind = async (w, name) => markBound(w.api, await w.until(claimRef(w, name), 'exists', () => true));

  /** The size at which a claim of this set's replica would be made. */
  async function bornAt(w, name, { labels = { app: 'db' }, storage = '1Gi', storageClassName = w.id } = {}) {
    const { metadata, spec } = await w.api.json(
      'POST',
      `/api/v1/namespaces/${w.id}/persistentvolumeclaims?dryRun=All`,
      {
        metadata: { name, labels },
        spec: { accessModes: ['ReadWriteOnce'], storageClassName, resources: { requests: { storage } } },
      },
    );
    return [spec.resources.requests.storage, ...Object.keys(metadata.annotations ?? {})].join();
  }
  const isBornAt = (w, name, size, options) =>
    eventually(`${name} is born at ${size}`, async () => expect(await bornAt(w, name, options)).toBe(size) ?? true);

  const scenario = (name, body) =>
    suite.scenario(name, async (w) => {
      await w.storageClass({ allowVolumeExpansion: true });
      await body(w);
    });

  beforeAll(async () => {
    const { plane, api } = suite.cluster;
    await tool(helmOf(4), ['install', ...RELEASE, '--create-namespace', '--set=growthPolicies.newClaims=true']);
    await suite.cluster.runUpstream(['statefulset-controller', 'garbage-collector-controller']);
    const deployment = { apiVersion: 'apps/v1', kind: 'Deployment' };
    const metadata = { namespace: 'vc', name: 'vc-volume-controllers-statefulset-claims' };
    const { serviceAccountName, containers } = (await api.get({ ...deployment, metadata })).spec.template.spec;
    const user = { token: plane.token, as: `system:serviceaccount:vc:${serviceAccountName}` };
    const flags = containers[0].args.slice(1).filter((flag) => !flag.startsWith('--metrics-bind-address'));
    await suite.cluster.run([...flags, '--leader-elect=true', `--kubeconfig=${plane.writeKubeconfig('vc', { user })}`]);
    const w = await createWorld(suite.cluster);
    await w.storageClass();
    await api.create(db(w, { data: '1Gi' }, { replicas: 0, ...asking('data=2Gi') }));
    await isBornAt(w, 'data-db-0', '2Gi');
  }, 300_000);

  for (const [way, deploy] of Object.entries(WAYS)) {
    scenario(`${way}: a larger template grows the claims, and the pods and the set stay`, async (w) => {
      await deploy(w, db(w, { data: '2Gi', wal: '1Gi' }));
      await Promise.all([bind(w, 'data-db-0'), bind(w, 'wal-db-0')]);
      const pods = await eventually('there is a pod', async () => (await podsOf(w))[0]);
      await deploy(w, db(w, { data: '3Gi', wal: '1Gi' }));
      await sizes(w, { 'data-db-0': '3Gi', 'wal-db-0': '1Gi' });
      await deploy(w, db(w, { data: '10Gi', wal: '2Gi' }));
      await sizes(w, { 'data-db-0': '10Gi', 'wal-db-0': '2Gi' });
      await expect(deploy(w, db(w, { data: '20Gi', wal: '500Mi' }))).rejects.toThrow(/Forbidden|immutable/);
      expect([await asked(w), await podsOf(w)]).toEqual(['data=10Gi,wal=2Gi', [pods]]);
      expect((await w.api.get(db(w, {}))).metadata.generation).toBe(1);

      await isBornAt(w, 'wal-db-1', '2Gi');
      await deploy(w, db(w, { data: '10Gi', wal: '2Gi' }, { replicas: 2 }));
      await sizes(w, { 'data-db-0': '10Gi', 'wal-db-0': '2Gi', 'data-db-1': '10Gi', 'wal-db-1': '2Gi' });
    });

    scenario(`${way}: a later manifest takes a typo back`, async (w) => {
      const idle = (data) => db(w, { data }, { replicas: 0 });
      await deploy(w, idle('2Gi'));
      await deploy(w, idle('1000Gi'));
      await deploy(w, idle('10Gi'));
      await w.api.patch(idle('2Gi'), { spec: { minReadySeconds: 1 } });
      expect(await asked(w)).toBe('data=10Gi');
      await deploy(w, idle('2Gi'));
      // Helm 3 finds no difference from the stored template, and sends nothing.
      if (way === 'Helm 3') await kubectl(['annotate', 'statefulset', 'db', `--namespace=${w.id}`, `${SIZES}-`]);
      expect(await asked(w)).toBeUndefined();
    });

    scenario(`${way}: a grown claim's old manifest still applies`, async (w) => {
      const manifest = (storage, round) => ({
        apiVersion: 'v1',
        ...claimRef(w, 'data-db-0'),
        metadata: { namespace: w.id, name: 'data-db-0', labels: { round } },
        spec: { accessModes: ['ReadWriteOnce'], storageClassName: w.id, resources: { requests: { storage } } },
      });
      const isOurs = ({ manager, fieldsV1 }) => manager === 'volume-controllers' && fieldsV1['f:spec'];
      const hasGrownTo = (size) =>
        w.until(
          manifest(),
          `has grown to ${size}`,
          ({ metadata, spec }) => spec.resources.requests.storage === size && !metadata.managedFields.some(isOurs),
        );
      await deploy(w, manifest('2Gi', 'a'));
      await bind(w, 'data-db-0');
      const set = await w.api.create(db(w, { data: '2Gi' }, { replicas: 0, ...asking('data=3Gi') }));
      await hasGrownTo('3Gi');
      await deploy(w, manifest('2Gi', 'b'));
      await w.api.patchStatus(manifest(), { capacity: { storage: '3Gi' } });
      await w.api.patch(set, asking('data=4Gi'));
      await hasGrownTo('4Gi');
      await deploy(w, manifest('2Gi', 'c'));
      expect((await hasGrownTo('4Gi')).metadata.labels.round).toBe('c');
      await expect(deploy(w, manifest('1Gi', 'd'))).rejects.toThrow(/less than/);
    });
  }

  scenario('helm rollback succeeds, and takes the later size back', async (w) => {
    for (const data of ['2Gi', '3Gi', '1000Gi']) await release(w, 4, [db(w, { data }, { replicas: 0 })]);
    await tool(helmOf(4), ['rollback', 'app', '2', `--namespace=${w.id}`]);
    expect(await asked(w)).toBe('data=3Gi');
    await tool(helmOf(4), ['rollback', 'app', '1', `--namespace=${w.id}`]);
    expect(await asked(w)).toBeUndefined();
  });

  scenario('every other change to a template is refused, beside a growth too', async (w) => {
    const set = await w.api.create(db(w, { data: '2Gi' }, { replicas: 0 }));
    const [larger] = db(w, { data: '3Gi' }).spec.volumeClaimTemplates;
    for (const volumeClaimTemplates of [
      db(w, { data: '1Gi' }).spec.volumeClaimTemplates,
      db(w, { other: '3Gi' }).spec.volumeClaimTemplates,
      db(w, { data: '3Gi', wal: '1Gi' }).spec.volumeClaimTemplates,
      [{ ...larger, metadata: { name: 'data', labels: { a: 'b' } } }],
      [{ ...larger, spec: { ...larger.spec, storageClassName: 'other' } }],
      [{ ...larger, spec: { ...larger.spec, accessModes: ['ReadWriteMany'] } }],
      [],
    ])
      await expect(w.api.patch(set, { spec: { volumeClaimTemplates } })).rejects.toMatchObject({ status: 422 });
    expect(await asked(w)).toBeUndefined();
  });

  for (const flags of [[], ['--server-side']]) {
    scenario(`sizes that someone wrote in the annotation outlive an apply ${flags}`, async (w) => {
      const idle = (data, options) => db(w, { data, wal: '1Gi' }, { replicas: 0, ...options });
      await apply(idle('1Gi'), ...flags);
      await w.api.patch(idle('1Gi'), asking('wal = 5Gi, data=20Gi'));
      await apply(idle('10Gi'), ...flags);
      expect(await asked(w)).toMatch(/^wal = 5Gi, ?data=20Gi$/);
      await apply(idle('30Gi'), ...flags);
      expect(await asked(w)).toBe('wal = 5Gi,data=30Gi');
      expect(await kubectl(['diff', '-f', '-', ...flags], idle('30Gi'))).toBe('');
      // The first way to do without the policy: the stored size in the template, and the larger one in the annotation.
      await apply(idle('1Gi', asking('data=30Gi')), ...flags, ...flags.map(() => '--force-conflicts'));
      expect(await asked(w)).toBe('data=30Gi');
    });
  }

  scenario("a new claim gets its own set's size, within the class's limit", async (w) => {
    await w.api.create(db(w, { 'data-a': '1Gi', bad: '1Gi' }, { replicas: 0, ...asking('bad=much, data-a = 9Gi') }));
    await w.api.create(setManifest(w, 'a-db', { data: '1Gi' }, { replicas: 0 }));
    await isBornAt(w, 'data-a-db-4', '9Gi');
    await isBornAt(w, 'data-a-db-4', '9Gi', { storageClassName: '' });
    await isBornAt(w, 'data-a-db-4', '1Gi', { labels: { app: 'a-db' } });
    await isBornAt(w, 'data-a-db-4', '2Gi', { storage: '2Gi' });
    for (const name of ['data-a-db-04', 'data-a-db-1-0', 'bad-db-0']) await isBornAt(w, name, '1Gi');
    for (const [limit, size] of Object.entries({ '5Gi': '5Gi', '1Mi': '1Gi', '20Gi': '9Gi', unreadable: '1Gi' })) {
      await w.api.patch(
        { kind: 'StorageClass', metadata: { name: w.id } },
        { metadata: { annotations: { [LIMIT]: limit } } },
      );
      await isBornAt(w, 'data-a-db-4', size);
    }
  });

  scenario('a request that was not met can be lowered, and a claim that we never grew cannot shrink', async (w) => {
    const to = (storage) => ({ spec: { resources: { requests: { storage } } } });
    const [claim, other] = await Promise.all(
      ['data-db-0', 'other'].map(async (name) => markBound(w.api, await w.claim(name, { size: '2Gi' }))),
    );
    const set = await w.api.create(db(w, { data: '2Gi' }, { replicas: 0, ...asking('data=1000Gi') }));
    await sizes(w, { 'data-db-0': '1000Gi', other: '2Gi' });
    await w.api.patch(set, asking('data=10Gi'));
    await w.api.patch(claim, to('10Gi'));
    await sizes(w, { 'data-db-0': '10Gi', other: '2Gi' });
    await expect(w.api.patch(other, to('1Gi'))).rejects.toMatchObject({ status: 422 });
  });

  scenario('a policy of someone else that keeps a claim at its size is a refusal', async (w) => {
    const claim = await markBound(w.api, await w.claim('data-db-0'));
    const { apiVersion } = JSON.parse(await kubectl(['get', 'mutatingadmissionpolicies', '-o', 'json'])).items[0];
    const expression = "[JSONPatch{op: 'replace', path: '/spec/resources/requests/storage', value: '1Gi'}]";
    const spec = {
      reinvocationPolicy: 'Never',
      matchConstraints: {
        namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': w.id } },
        resourceRules: [
          { apiGroups: [''], apiVersions: ['v1'], operations: ['UPDATE'], resources: ['persistentvolumeclaims'] },
        ],
      },
      mutations: [{ patchType: 'JSONPatch', jsonPatch: { expression } }],
    };
    const metadata = { name: w.id };
    await apply({ apiVersion, kind: 'MutatingAdmissionPolicy', metadata, spec });
    await apply({ apiVersion, kind: 'MutatingAdmissionPolicyBinding', metadata, spec: { policyName: w.id } });
    const shrink = { spec: { resources: { requests: { storage: '1Mi' } } } };
    await eventually('the policy is in force', () => w.api.patch(claim, shrink).catch(() => false));
    const set = await w.api.create(db(w, { data: '2Gi' }, { replicas: 0 }));
    await w.event(set, 'SetGrowthRefused', /cannot grow to 2Gi: admission keeps the request at 1Gi/);
    expect((await w.events(set)).map(({ reason }) => reason)).not.toContain('GrowingClaim');
    await kubectl(['delete', 'mutatingadmissionpolicybinding', w.id]);
    await sizes(w, { 'data-db-0': '2Gi' });
  });

  describe('the release', () => {
    suite.alone(
      'replaces nothing, goes to replacing and back in place, and can be done without',
      async (w) => {
        const { api } = w;
        await w.storageClass({ allowVolumeExpansion: true });
        const typo = await api.create(setManifest(w, 'typo', { data: '1Gi' }, { replicas: 0, ...asking('data=1Ti') }));
        const ofTypo = { labels: { app: 'typo' } };
        await isBornAt(w, 'data-typo-0', '1Ti', ofTypo);
        const state = async () => ({
          interlock: (
            await api.list('ValidatingAdmissionPolicy', { labelSelector: '!volume-controllers/outlives-release' })
          ).length,
          inKubeSystem: (await api.list('RoleBinding', { namespace: 'kube-system', labelSelector: 'helm.sh/chart' }))
            .length,
          hasBinder: /--controllers=pv-binder/.test(
            await kubectl(['get', 'deployments', '--namespace=vc', '-o', 'yaml']),
          ),
        });
        const upgrade = (values) => tool(helmOf(4), ['upgrade', ...RELEASE, '--no-hooks', `--set=${values}`]);
        expect(await state()).toEqual({ interlock: 0, inKubeSystem: 0, hasBinder: false });
        await upgrade('mode=both,takeover.enabled=true');
        expect(await state()).toMatchObject({ interlock: 3, hasBinder: true });
        await upgrade('mode=add-on,takeover.enabled=true');
        expect(await state()).toEqual({ interlock: 0, inKubeSystem: 0, hasBinder: false });

        const retention = { persistentVolumeClaimRetentionPolicy: { whenDeleted: 'Delete', whenScaled: 'Delete' } };
        await release(w, 4, [db(w, { data: '1Gi' }, retention)]);
        const claim = await bind(w, 'data-db-0');
        const larger = db(w, { data: '2Gi' }, retention);
        await release(w, 4, [larger]);
        await sizes(w, { 'data-db-0': '2Gi' });
        const pods = await podsOf(w);

        await upgrade('growthPolicies.enabled=false');
        await eventually('the policy is gone', () => apply(larger, '--dry-run=server').then(() => false, Boolean));
        // The second way to do without it.
        await kubectl(['delete', 'statefulset', 'db', `--namespace=${w.id}`, '--cascade=orphan', '--wait']);
        await release(w, 4, [larger]);
        await w.until(larger, 'has adopted its pod', ({ status }) => status.replicas === 1);
        const { metadata } = await api.get(claim);
        expect([await podsOf(w), metadata.uid, metadata.deletionTimestamp]).toEqual([
          pods,
          claim.metadata.uid,
          undefined,
        ]);

        // The API server still has the sets as they were when the policies for new claims were removed.
        await api.patch(typo, asking('data=2Gi'));
        await upgrade('growthPolicies.enabled=true');
        const probe = () => apply(db(w, { data: '3Gi' }, retention), '--dry-run=server').then(Boolean, () => false);
        await eventually('the policies are back', probe);
        await consistently('a size that was taken back stays so', async () => {
          expect(await bornAt(w, 'data-typo-0', ofTypo)).toBe('1Gi');
          return true;
        });
      },
      180_000,
    );
  });
});
