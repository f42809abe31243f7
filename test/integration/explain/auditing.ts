import { expect } from '@jest/globals';
import { createWorld, diskOf } from '../../support/world.ts';
import { attach, bound, nodeWithDriver, released, report, workload } from './scenes.ts';

export function auditingScenarios({ scenario, run, suite }) {
  scenario('doctor finds each kind of fault with rights to read only, and nothing in a healthy workload', async (w) => {
    const [healthy, leaked, unlisted, ghost, double] = await Promise.all(
      ['healthy', 'leaked', 'unlisted', 'ghost', 'double'].map((name) =>
        createWorld(suite.cluster, { id: `${w.id}-${name}` }),
      ),
    );
    await workload(healthy);
    await attach(leaked, (await bound(leaked, 'data')).volume, await nodeWithDriver(leaked, 'a'));
    await w.api.patchStatus((await workload(unlisted)).node, { volumesAttached: null });
    await ghost.node('a', { status: { volumesAttached: [{ name: diskOf(await ghost.volume('x')), devicePath: '' }] } });
    await w.api.remove({ kind: 'PersistentVolume', metadata: { name: `${ghost.id}-x` } });
    const [{ volume, claim }, other] = await Promise.all([workload(double), nodeWithDriver(double, 'b')]);
    await double.pod('second', other, [claim]);
    await attach(double, volume, other);
    await report(double, other, volume);
    await bound(w, 'flex', { source: { flexVolume: { driver: 'old/driver' } } });
    await released(w, 'kept');
    await w.storageClass({ metadata: { annotations: { 'volume-controllers/force-detach-after': 'soon' } } });
    await w.claim('stuck', { storageClassName: 'absent' });

    const reader = await suite.cluster.kubeconfigWith(w.id, [
      { apiGroups: ['*'], resources: ['*'], verbs: ['get', 'list'] },
    ]);
    const { code, stdout } = await run('doctor', '-o', 'json', `--kubeconfig=${reader}`);
    const { findings } = JSON.parse(stdout);
    const isOurs = new RegExp(`\\b${w.id}\\b`);
    const own = findings.filter(({ object, message }) => isOurs.test(JSON.stringify([object, message])));
    expect(own.map(({ severity, reason }) => `${severity} ${reason}`).sort()).toEqual([
      'blocking LeakedAttachment',
      'blocking NodeStatusOutOfStep',
      'blocking NodeStatusOutOfStep',
      'blocking StorageClassMissing',
      'critical DoubleAttachment',
      'info ClaimUnused',
      'info ClaimUnused',
      'info Retained',
      'warning InvalidForceDetachPolicy',
      'warning UnsupportedVolume',
    ]);
    expect(own[0].message).toContain(`nodes ${double.id}-a and ${double.id}-b`);
    expect(findings.find(({ reason }) => reason === 'BuiltInControllersUnknown').message).toMatch(/^cannot tell/);
    expect(code).toBe(1);
  });
}
