import { exec } from 'node:child_process';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { expect } from '@jest/globals';
import { findPrograms } from '../../../pkg/sandbox/control-plane/programs.ts';
import { answerAttach } from '../../support/attacher.ts';
import { bindByHand } from '../../support/binder.ts';
import { cli } from '../../support/cluster.ts';
import { eventually } from '../../support/wait.ts';
import { diskOf } from '../../support/world.ts';

// No controller acts in these scenes: each is staged by hand, and stays as it is.

export const available = async (w, name, options) =>
  w.api.patchStatus(await w.volume(name, options), { phase: 'Available' });

export async function bound(w, name, { claim: ofClaim, ...ofVolume } = {}) {
  const [volume, claim] = await Promise.all([available(w, name, ofVolume), w.claim(name, ofClaim)]);
  await bindByHand(w.api, { volume, claim });
  return { volume: await w.api.get(volume), claim: await w.api.get(claim) };
}

/** A volume whose claim is gone. */
export async function released(w, name, options) {
  const claimRef = { namespace: w.id, name, uid: 'old-uid' };
  return w.api.patchStatus(await w.volume(name, { claimRef, ...options }), { phase: 'Released' });
}

export async function nodeWithDriver(w, name, options) {
  const node = await w.node(name, options);
  await w.csiNode(node);
  return node;
}

export const attach = async (w, volume, node, status) =>
  answerAttach(w.api, await w.requestAttach(volume, node), status);

export const report = (w, node, volume) =>
  w.api.patchStatus(node, { volumesAttached: [{ name: diskOf(volume), devicePath: '' }] });

export const running = (w, pod) =>
  w.api.patchStatus(pod, {
    phase: 'Running',
    containerStatuses: [
      { name: 'app', image: 'app', imageID: '', ready: true, restartCount: 0, state: { running: {} } },
    ],
  });

/** Pod `app` runs on node `a` with claim `data`, and all is well. */
export async function workload(w, { pod: ofPod, ...options } = {}) {
  const [node, { volume, claim }] = await Promise.all([nodeWithDriver(w, 'a'), bound(w, 'data', options)]);
  const pod = await running(w, await w.pod('app', node, [claim], ofPod));
  const attachment = await attach(w, volume, node);
  await report(w, node, volume);
  await w.setInUse(node, volume);
  return { node, volume, claim, pod, attachment };
}

export const warn = (w, { kind, metadata: { name, namespace, uid } }, reason, message) =>
  w.api.create({
    kind: 'Event',
    metadata: { generateName: 'warning-', namespace: namespace ?? 'default' },
    involvedObject: { kind, name, namespace, uid },
    type: 'Warning',
    reason,
    message,
  });

/** Gives a suite's scenarios the means to run `explain` on their own world. */
export function explainer(suite) {
  const run = (...args) => cli(args, { KUBECONFIG: suite.cluster.kubeconfig });
  async function explain(w, target, ...flags) {
    const { code, stdout, stderr } = await run('explain', target, '-n', w.id, '-o', 'json', ...flags);
    expect(stderr).toBe('');
    const { findings, chain } = JSON.parse(stdout);
    for (const finding of findings)
      expect(finding).toMatchObject({
        message: expect.stringMatching(/\w/),
        actor: expect.stringMatching(/\w/),
        advice: expect.stringMatching(/\w/),
        remedy: expect.stringMatching(/^kubectl \w/),
      });
    expect(JSON.stringify(findings)).not.toMatch(/undefined|NaN|\[object/);
    return { code, findings, chain, reasons: findings.map(({ reason }) => reason) };
  }
  /** Asserts that exactly these reasons block the target, in this order, and returns their findings. */
  async function blocked(w, target, ...reasons) {
    const result = await explain(w, target);
    expect(result).toMatchObject({ reasons, code: 1 });
    return result.findings;
  }
  /** Runs a remedy as an operator would: each step in a shell, with the real kubectl. */
  async function follow({ steps }) {
    const { kubectl } = await findPrograms(['kubectl']);
    const { kubeconfig, folder } = suite.cluster.plane;
    const env = { PATH: dirname(kubectl), KUBECONFIG: kubeconfig, HOME: folder };
    for (const step of steps) await promisify(exec)(step, { env, cwd: folder });
  }
  /** Follows the remedy of the finding with this reason, and asserts that this ends it. Returns the finding. */
  async function mend(w, target, reason, afterwards = target) {
    const finding = (await explain(w, target)).findings.find((each) => each.reason === reason);
    expect(finding).toBeDefined();
    await follow(finding);
    await eventually(`${reason} ends`, async () => !(await explain(w, afterwards)).reasons.includes(reason));
    return finding;
  }
  return { run, explain, blocked, follow, mend };
}
