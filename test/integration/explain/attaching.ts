import { expect } from '@jest/globals';
import { OUT_OF_SERVICE } from '../../support/world.ts';
import { attach, bound, nodeWithDriver, report, running, warn, workload } from './scenes.ts';

const ofDeployment = (hash) => ({
  metadata: {
    labels: { 'pod-template-hash': hash },
    ownerReferences: [{ apiVersion: 'apps/v1', kind: 'ReplicaSet', name: `web-${hash}`, uid: hash, controller: true }],
  },
});

export function attachingScenarios({ scenario, explain, blocked, follow, gauged }) {
  scenario('AttachedElsewhere blocks the second pod, its claim and its volume, and not the first pod', async (w) => {
    const { claim, volume } = await workload(w);
    const second = await w.pod('second', await nodeWithDriver(w, 'b'), [claim]);
    for (const target of ['pod/second', 'pvc/data', `pv/${volume.metadata.name}`, `node/${w.id}-b`]) {
      const [finding] = await blocked(w, target, 'AttachedElsewhere');
      expect(finding).toMatchObject({
        object: { kind: 'pod', name: 'second', namespace: w.id },
        message: expect.stringContaining(`node ${w.id}-a, where pod ${w.id}/app uses it`),
        since: second.metadata.creationTimestamp,
      });
    }
    expect(await explain(w, 'pod/app')).toMatchObject({ code: 0, findings: [] });
    await gauged('AttachedElsewhere');
  });

  scenario('AttachedElsewhere sees through a second volume for the same disk', async (w) => {
    const { volume } = await workload(w);
    const { claim } = await bound(w, 'twin', { source: { csi: volume.spec.csi } });
    await w.pod('second', await nodeWithDriver(w, 'b'), [claim]);
    const [{ message }] = await blocked(w, 'pod/second', 'AttachedElsewhere');
    expect(message).toContain(`pod ${w.id}/app`);
  });

  scenario('the deadlock of a rolling update, whose remedy changes the strategy', async (w) => {
    const labels = { app: 'web' };
    const template = { metadata: { labels }, spec: { containers: [{ name: 'app', image: 'app' }] } };
    const deployment = await w.api.create({
      apiVersion: 'apps/v1',
      kind: 'Deployment',
      metadata: { name: 'web', namespace: w.id },
      spec: { selector: { matchLabels: labels }, template },
    });
    const { claim } = await workload(w, { pod: ofDeployment('old') });
    const other = await nodeWithDriver(w, 'b');
    await w.pod('new', other, [claim], ofDeployment('new'));
    const [finding] = await blocked(w, 'pod/new', 'AttachedElsewhere');
    expect(finding.message).toContain('rolling update of Deployment web is deadlocked');
    await follow(finding);
    expect((await w.api.get(deployment)).spec.strategy).toEqual({ type: 'Recreate' });

    await w.pod('replica', other, [claim], ofDeployment('old'));
    const [replica] = await blocked(w, 'pod/replica', 'AttachedElsewhere');
    expect(replica).toMatchObject({
      advice: expect.stringContaining('StatefulSet'),
      message: expect.not.stringContaining('deadlock'),
    });
  });

  scenario('PodOnDeadNode is named as the cause, and fencing frees the volume', async (w) => {
    const { node, claim, pod } = await workload(w);
    await w.setReady(node, false);
    await w.api.remove(pod, 30);
    await w.pod('second', await nodeWithDriver(w, 'b'), [claim]);
    const [finding, cause] = await blocked(w, 'pod/second', 'AttachedElsewhere', 'PodOnDeadNode');
    expect(cause.message).toContain(`pod ${w.id}/app is Terminating on node ${w.id}-a`);
    expect(finding).toMatchObject({ remedy: cause.remedy, advice: expect.stringContaining('powered off') });
    await gauged('PodOnDeadNode');
    await follow(finding);
    expect((await w.api.get(node)).spec.taints).toMatchObject([OUT_OF_SERVICE]);
    await blocked(w, 'pod/second', 'AttachedElsewhere', 'LeakedAttachment');
  });

  scenario('WaitingForUnmount, then NodeUnreachable with the deadline on record', async (w) => {
    const { node, pod, attachment } = await workload(w);
    await w.api.remove(pod);
    const [unmount] = await blocked(w, 'pvc/data', 'WaitingForUnmount');
    expect(unmount.actor).toBe(`the kubelet of node ${w.id}-a`);
    await gauged('WaitingForUnmount');

    await w.setReady(node, false);
    const [unrecorded] = await blocked(w, 'pvc/data', 'NodeUnreachable');
    expect(unrecorded.message).toContain('at the latest');
    const strandedSince = Math.ceil(Date.now() / 1000) * 1000;
    const record = { volume: (await w.reported(node))[0], strandedSince: new Date(strandedSince) };
    await w.api.patch(attachment, {
      metadata: { annotations: { 'volume-controllers/attachment': JSON.stringify(record) } },
    });
    const [{ since, deadline }] = (await explain(w, `node/${w.id}-a`, '--force-detach-timeout=1h')).findings;
    expect([since, deadline].map(Date.parse)).toEqual([strandedSince, strandedSince + 3_600_000]);
  });

  scenario("Attaching, AttachFailed, Detaching and DetachFailed, with the driver's words", async (w) => {
    const [node, { volume, claim }] = await Promise.all([nodeWithDriver(w, 'a'), bound(w, 'data')]);
    await w.pod('app', node, [claim]);
    const attachment = await attach(w, volume, node, { attached: false });
    await blocked(w, 'pod/app', 'Attaching');
    await w.api.patchStatus(attachment, { attachError: { message: 'no free slot' } });
    expect((await blocked(w, 'pod/app', 'AttachFailed'))[0].message).toContain('no free slot');
    await gauged('AttachFailed');
    await w.api.remove(attachment);
    await blocked(w, 'pod/app', 'Detaching');
    await w.api.patchStatus(attachment, { detachError: { message: 'array offline' } });
    expect((await blocked(w, 'pod/app', 'DetachFailed'))[0].message).toContain('array offline');
  });

  scenario('DriverNotOnNode blocks a pod that waits, and only warns one that runs', async (w) => {
    const [node, { volume, claim }] = await Promise.all([w.node('a'), bound(w, 'data')]);
    await w.csiNode(node, [{ name: 'other.example.com', nodeID: 'a' }]);
    const pod = await w.pod('app', node, [claim]);
    await attach(w, volume, node);
    await report(w, node, volume);
    const [{ message }] = await blocked(w, 'pod/app', 'DriverNotOnNode');
    expect(message).toContain(`driver ${w.driver} is not registered on node ${w.id}-a`);
    await running(w, pod);
    expect(await explain(w, 'pod/app')).toMatchObject({ code: 0, findings: [{ severity: 'warning' }] });
  });

  scenario('MountFailed, for a driver that needs no attach', async (w) => {
    await w.csiDriver({ attachRequired: false });
    const pod = await w.pod('app', await nodeWithDriver(w, 'a'), [(await bound(w, 'data')).claim]);
    await warn(w, pod, 'FailedMount', 'wrong fs type');
    expect((await blocked(w, 'pod/app', 'MountFailed'))[0].message).toContain('wrong fs type');
  });

  scenario('NodeMissing and UnsupportedVolume', async (w) => {
    const { claim } = await bound(w, 'data');
    await w.pod('app', { metadata: { name: 'nowhere' } }, [claim, { flexVolume: { driver: 'old/driver' } }]);
    await blocked(w, 'pod/app', 'UnsupportedVolume', 'NodeMissing');
  });

  scenario('an iSCSI disk is followed through the status of nodes', async (w) => {
    const iscsi = { targetPortal: '10.0.0.1:3260', iqn: `iqn.2001-04.com.example:${w.id}`, lun: 0 };
    const { claim } = await bound(w, 'data', { source: { iscsi } });
    const name = `kubernetes.io/iscsi/${iscsi.targetPortal}:${iscsi.iqn}:0`;
    const holder = await w.node('a', { status: { volumesAttached: [{ name, devicePath: '' }] } });
    await w.pod('app', holder, [claim]);
    await w.pod('second', await w.node('b'), [claim]);
    expect((await blocked(w, 'pod/second', 'AttachedElsewhere'))[0].message).toContain(`pod ${w.id}/app`);
  });

  scenario('HeldByPod while a pod outlives its volume, and UnidentifiedAttachment once nothing tells', async (w) => {
    const { node, volume, pod, attachment } = await workload(w);
    await w.api.remove(volume);
    await blocked(w, `node/${w.id}-a`, 'ClaimLost', 'HeldByPod');
    await w.api.remove(pod);
    await w.api.patchStatus(node, { volumesAttached: null, volumesInUse: null });
    const { findings } = await explain(w, `node/${w.id}-a`);
    expect(findings).toMatchObject([{ reason: 'UnidentifiedAttachment' }]);
    await follow(findings[0]);
    expect((await w.api.get(attachment)).metadata.annotations).toEqual({ 'volume-controllers/safe-to-detach': 'true' });
  });
}
