import { execFile } from 'node:child_process';
import { mkdirSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { expect } from '@jest/globals';
import { freePort } from '../../../pkg/sandbox/control-plane/child.ts';
import { cli, CLI } from '../../support/cluster.ts';
import { attach, bound, nodeWithDriver, warn, workload } from './scenes.ts';

const READ = ['get', 'list'];

export function commandLineScenarios({ scenario, run, explain, suite }) {
  scenario('prints the chain as a plain tree, with the namespace of the context', async (w) => {
    const { attachment } = await workload(w);
    const KUBECONFIG = suite.cluster.plane.writeKubeconfig(w.id, { context: { namespace: w.id } });
    expect(await cli(['explain', 'Pods', 'app'], { KUBECONFIG })).toEqual({
      code: 0,
      stderr: '',
      stdout: [
        `pod/app  Running, on node ${w.id}-a`,
        `└─ pvc/data  Bound, 1Gi, ReadWriteOnce, class ${w.id}`,
        `   └─ pv/${w.id}-data  Bound, 1Gi, ${w.driver}, Retain`,
        `      └─ volumeattachment/${attachment.metadata.name}  attached`,
        `         └─ node/${w.id}-a  Ready`,
        '',
        'Nothing blocks.',
        '',
      ].join('\n'),
    });
  });

  scenario('is a kubectl plugin, with or without the word explain', async (w) => {
    await w.pod('plain', undefined, []);
    const plugin = suite.cluster.plane.file('plugins/kubectl-volumes');
    mkdirSync(dirname(plugin));
    symlinkSync(join(dirname(CLI), 'kubectl-volumes.js'), plugin);
    for (const words of [
      ['explain', 'po/plain'],
      ['pod', 'plain'],
    ]) {
      const args = [...words, `-n${w.id}`, '-ojson', `--kubeconfig=${suite.cluster.kubeconfig}`];
      const { stdout } = await promisify(execFile)(process.execPath, [plugin, ...args]);
      expect(JSON.parse(stdout)).toMatchObject({ findings: [], chain: [{ state: 'uses no persistent volume' }] });
    }
  });

  scenario('an error exits 2 with one line that names the cause', async (w) => {
    const server = `https://127.0.0.1:${await freePort()}`;
    const unreachable = suite.cluster.plane.writeKubeconfig(`${w.id}-dead`, { cluster: { server } });
    const stranger = await suite.cluster.kubeconfigWith(w.id, [], w.id);
    for (const [args, cause] of [
      [['explain', 'pod/none', '-n', w.id], `Pod "none" not found in namespace ${w.id}`],
      [['explain', 'svc/web'], 'cannot explain a "svc"'],
      [['explain', 'deploy/web', '-n', w.id], 'Deployment "web" not found'],
      [['doctor', '-n', 'absent'], 'Namespace "absent" not found'],
      [['doctor', '-n', w.id, `--kubeconfig=${stranger}`], 'forbidden'],
      [['explain', 'pod/app', '-o', 'yaml'], '--output'],
      [['explain', 'pv/a', `--kubeconfig=${unreachable}`], 'ECONNREFUSED'],
      [['explain', 'pv/a', `--kubeconfig=${stranger}`], 'forbidden'],
      [['doctor', `--kubeconfig=${stranger}`], 'forbidden'],
      [['preflight', `--kubeconfig=${unreachable}`], 'ECONNREFUSED'],
    ]) {
      const { code, stdout, stderr } = await run(...args);
      expect({ code, stdout, lines: stderr.trim().split('\n') }).toEqual({
        code: 2,
        stdout: '',
        lines: [expect.stringContaining(cause)],
      });
    }
  });

  scenario('with the rights of one namespace it says what it could not see, and guesses nothing', async (w) => {
    const { claim } = await workload(w);
    await warn(
      w,
      await w.pod('second', await nodeWithDriver(w, 'b'), [claim]),
      'FailedAttachVolume',
      'Multi-Attach error',
    );
    await warn(w, await w.claim('hungry'), 'ProvisioningFailed', 'quota exceeded');
    const rules = [{ apiGroups: [''], resources: ['pods', 'persistentvolumeclaims', 'events'], verbs: READ }];
    const flag = `--kubeconfig=${await suite.cluster.kubeconfigWith(w.id, rules, w.id)}`;

    const healthy = await explain(w, 'pod/app', flag);
    expect(healthy).toMatchObject({ code: 0, reasons: ['NotVisible'] });
    expect(healthy.findings[0].message).toMatch(/could not see persistentvolumes, nodes, volumeattachments/);
    expect(healthy.findings[0].remedy).toContain(flag);
    expect(healthy.chain[0].children[0].children).toMatchObject([{ kind: 'pv', state: 'not visible' }]);
    expect(await explain(w, 'pod/second', flag)).toMatchObject({
      code: 1,
      reasons: ['AttachedElsewhere', 'NotVisible'],
    });
    const pending = await explain(w, 'pvc/hungry', flag);
    expect(pending).toMatchObject({ code: 1, reasons: ['ClaimPending', 'NotVisible'] });
    expect(pending.findings[0].message).toContain('quota exceeded');
  });

  scenario("a driver's error cannot drive the terminal", async (w) => {
    const [node, { volume, claim }] = await Promise.all([nodeWithDriver(w, 'a'), bound(w, 'data')]);
    await w.pod('app', node, [claim]);
    await attach(w, volume, node, { attached: false, attachError: { message: 'bad\x1b[2J\nline\u009b' } });
    const { stdout } = await run('explain', 'pod/app', '-n', w.id);
    expect(stdout).toMatch(/bad\\u001b\[2J\n {11}line\\u009b/);
    expect(stdout.replaceAll('\n', '')).not.toMatch(/\p{Cc}/u);
  });
}
