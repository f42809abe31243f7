import assert from 'node:assert/strict';
import { describe, it } from 'node:test';
import { fixture } from '../../integration/compatibility/released.ts';
import { ofKind, render } from '../render.ts';

for (const name of ['HELM_3', 'HELM_4']) {
  describe(`the values of release 0.1.0, with ${name}`, () => {
    const deployments = async (values) => ofKind(await render(values, { helm: process.env[name] }), 'Deployment');

    it('accepts every default', async () => {
      const names = (await deployments(fixture('values.yaml'))).map(({ metadata }) => metadata.name);
      for (const controller of ['attach-detach', 'pv-binder', 'expand'])
        assert.ok(names.includes(`volume-controllers-${controller}`), controller);
    });

    it('accepts and applies what a user may set', async () => {
      const values = fixture('values-set.yaml');
      const rendered = await deployments(values);
      for (const controller of Object.keys(values.controllers)) {
        const { spec } = rendered.find(({ metadata }) => metadata.name === `volumes-${controller}`);
        const [{ args }] = spec.template.spec.containers;
        assert.equal(spec.replicas, 3);
        for (const flag of ['--kube-api-qps=50', '--kube-api-burst=60']) assert.ok(args.includes(flag), flag);
      }
    });

    it('accepts a dry run in one Deployment', async () => {
      const rendered = await deployments({ ...fixture('values.yaml'), allInOne: true, dryRun: { enabled: true } });
      assert.deepEqual(
        rendered.map(({ spec }) => spec.replicas),
        [1],
      );
    });
  });
}
