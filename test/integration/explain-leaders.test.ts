import { expect, jest } from '@jest/globals';
import { FAILING_OVER } from '../../pkg/model/names.ts';
import { reportReady } from '../support/kubelet.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';
import { explainer } from './explain/scenes.ts';

jest.setTimeout(400_000);
const suite = useCluster();
const { explain, run: command } = explainer(suite);
const leading = (namespace) => ['--leader-elect=true', `--leader-elect-resource-namespace=${namespace}`];

suite.alone("explain goes by the leader's settings, and tells when it has stopped or has a rival", async (w, run) => {
  const first = await run([...leading(w.id), '--force-detach-timeout=2h', '--enable-dynamic-provisioning=false']);
  const { node, volume, pod, attachment } = await w.workload();
  await w.setInUse(node, volume);
  await w.setReady(node, false);
  await w.api.remove(pod);
  await w.until(attachment, 'has its timer', ({ metadata }) => JSON.stringify(metadata).includes('strandedSince'));
  const timeoutMs = async (...flags) => {
    const [{ since, deadline }] = (await explain(w, 'pvc/data', ...flags)).findings;
    return Date.parse(deadline) - Date.parse(since);
  };
  expect(await timeoutMs()).toBe(7_200_000);
  expect(await timeoutMs('--force-detach-timeout=1h')).toBe(3_600_000);
  await w.storageClass();
  await w.claim('wanting');
  expect((await explain(w, 'pvc/wanting')).findings[0].message).toContain('dynamic provisioning is off');

  // A second installation of this release would wait as a standby. One of an earlier release takes its Lease.
  const rival = await w.api.create({
    kind: 'Lease',
    metadata: { namespace: 'default', name: 'volume-controllers-expand' },
    spec: {
      holderIdentity: 'other',
      leaseDurationSeconds: 600,
      renewTime: new Date().toISOString().replace('Z', '000Z'),
    },
  });
  const rivalry = await eventually('doctor sees both', async () =>
    JSON.parse((await command('doctor', '-o', 'json')).stdout).findings.find((f) => f.reason === 'SecondInstallation'),
  );
  expect(rivalry).toMatchObject({ severity: 'critical', message: expect.stringContaining(`default and ${w.id}`) });

  await Promise.all([first.stop('SIGTERM'), w.api.remove(rival)]);
  expect((await explain(w, 'pvc/wanting')).reasons).toEqual(['ControllerDown', 'ControllerPending']);
});

suite.alone('explain blames an overdue failover on the Lease of that controller alone', async (w, run) => {
  const lease = await w.api.create({
    kind: 'Lease',
    metadata: { namespace: w.id, name: 'volume-controllers-failover' },
    spec: { holderIdentity: 'dead', leaseDurationSeconds: 15, renewTime: '2020-01-01T00:00:00.000000Z' },
  });
  await run();
  await w.storageClass({ metadata: { annotations: { 'volume-controllers/failover-after': '1s' } } });
  const [node, { volume, claim }] = await Promise.all([w.node('a'), w.bound('data')]);
  const owner = { apiVersion: 'apps/v1', kind: 'StatefulSet', name: 'db', uid: 'db', controller: true };
  await w.pod('db-0', node, [claim], { metadata: { ownerReferences: [owner] } });
  await w.completeAttach(volume, node);
  await reportReady(w.api, node, false, { lastTransitionTime: new Date().toISOString() });
  const down = await eventually('the failover is overdue', async () => {
    const { findings } = await explain(w, 'pod/db-0', '--enable-failover', '--unhealthy-node-threshold=off');
    return findings.find(({ reason }) => reason === 'ControllerDown');
  });
  expect(down.message).toContain(`Lease ${w.id}/volume-controllers-failover was last renewed by dead`);

  // As after a hand-back in the middle of a failover.
  const pod = { kind: 'Pod', metadata: { namespace: w.id, name: 'db-0' } };
  const { lastTransitionTime: lastProbeTime } = (await w.api.get(node)).status.conditions[0];
  await w.api.patchStatus(pod, { conditions: [{ type: FAILING_OVER, status: 'True', lastProbeTime }] });
  await w.api.remove(pod, 30);
  const { findings } = await explain(w, 'pod/db-0', '--enable-failover', '--unhealthy-node-threshold=off');
  expect(findings.find(({ message }) => message.includes('no longer runs to remove it')).remedy).toMatch(/taint node/);
  await w.api.remove(lease);
});
