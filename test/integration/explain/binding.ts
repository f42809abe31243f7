import { expect } from '@jest/globals';
import { available, bound, released, warn } from './scenes.ts';

const PROVISIONER = 'volume.kubernetes.io/storage-provisioner';
const STATIC = { provisioner: 'kubernetes.io/no-provisioner' };
const DELAYED = { volumeBindingMode: 'WaitForFirstConsumer' };
const inZone = (zone) => ({
  required: { nodeSelectorTerms: [{ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }] }] },
});

export function bindingScenarios({ scenario, run, explain, blocked, follow, gauged }) {
  scenario('NoMatchingVolume lists the nearest volumes, each with the failing field and both values', async (w) => {
    await w.storageClass(STATIC);
    await available(w, 'small', { size: '4Gi' });
    await available(w, 'block', { size: '5Gi', volumeMode: 'Block' });
    await available(w, 'readonly', { size: '7Gi', accessModes: ['ReadOnlyMany'] });
    await available(w, 'far', { size: '1Mi', volumeMode: 'Block' });
    const claim = await w.claim('data', { size: '5Gi' });
    const [finding] = await blocked(w, 'pvc/data', 'NoMatchingVolume');
    expect(finding.since).toBe(claim.metadata.creationTimestamp);
    expect(finding.nearest).toEqual([
      { volume: `${w.id}-block`, mismatches: [{ field: 'volumeMode', has: 'Block', wanted: 'Filesystem' }] },
      { volume: `${w.id}-small`, mismatches: [{ field: 'capacity', has: '4Gi', wanted: '5Gi' }] },
      {
        volume: `${w.id}-readonly`,
        mismatches: [{ field: 'accessModes', has: 'ReadOnlyMany', wanted: 'ReadWriteOnce' }],
      },
    ]);
    const { stdout } = await run('explain', 'pvc/data', '-n', w.id);
    expect(stdout).toContain(`pv/${w.id}-small: capacity is 4Gi, the claim needs 5Gi\n`);
    await gauged('NoMatchingVolume');
  });

  scenario("StorageClassMissing and ClaimMissing, for a pod's two claims", async (w) => {
    await w.pod('app', undefined, [await w.claim('data'), { persistentVolumeClaim: { claimName: 'typo' } }]);
    const { findings, chain } = await explain(w, 'pod/app');
    expect(Object.fromEntries(findings.map(({ reason, message }) => [reason, message]))).toEqual({
      StorageClassMissing: expect.stringContaining(`"${w.id}" not found`),
      ClaimMissing: 'claim typo does not exist',
    });
    expect(chain[0].children[1]).toMatchObject({ kind: 'pvc', name: 'typo', state: 'not found' });
    await gauged('StorageClassMissing');
  });

  scenario('ProvisionerUnsupported', async (w) => {
    await w.storageClass({ provisioner: 'kubernetes.io/glusterfs' });
    await w.pod('app', undefined, [await w.claim('data')]);
    const { findings, chain } = await explain(w, 'pvc/data');
    expect(findings).toMatchObject([
      { reason: 'ProvisionerUnsupported', message: expect.stringContaining('glusterfs') },
    ]);
    expect(chain).toMatchObject([{ kind: 'pod', name: 'app', children: [{ kind: 'pvc' }] }]);
  });

  scenario('ExternalProvisioning tells a provisioner that is missing from one that fails', async (w) => {
    await w.storageClass();
    const claim = await w.claim('data', { metadata: { annotations: { [PROVISIONER]: w.driver } } });
    const [missing] = await blocked(w, 'pvc/data', 'ExternalProvisioning');
    expect(missing).toMatchObject({
      actor: `the provisioner of ${w.driver}`,
      message: expect.stringContaining('No CSIDriver'),
    });
    await warn(w, claim, 'ProvisioningFailed', 'quota exceeded');
    const [failing] = await blocked(w, 'pvc/data', 'ExternalProvisioning');
    expect(failing.message).toContain('quota exceeded');
  });

  scenario('ControllerPending, when a volume fits and no binder acts', async (w) => {
    await available(w, 'data');
    await w.claim('data');
    const [{ message }] = await blocked(w, 'pvc/data', 'ControllerPending');
    expect(message).toBe(`the pv-binder controller has yet to bind it to volume ${w.id}-data`);
  });

  scenario('WaitForFirstConsumer, then SchedulerBypassed, whose remedy hands the claim on', async (w) => {
    await w.storageClass(DELAYED);
    const claim = await w.claim('data');
    await blocked(w, 'pvc/data', 'WaitForFirstConsumer');
    await w.pod('app', await w.node('a'), [claim]);
    const [finding] = await blocked(w, 'pod/app', 'SchedulerBypassed');
    expect(finding.message).toMatch(/pod app .* nodeName/);
    await blocked(w, 'pvc/data', 'SchedulerBypassed');
    await gauged('SchedulerBypassed');
    await follow(finding);
    const [next] = await blocked(w, 'pod/app', 'ControllerPending');
    expect(next.message).toContain(`hand it to the provisioner ${w.driver}`);
  });

  scenario("WaitForPodScheduled and Unschedulable, with a volume out of the pod's reach", async (w) => {
    await w.storageClass({ ...STATIC, ...DELAYED });
    await w.node('a', { metadata: { labels: { world: w.id, zone: 'east' } } });
    await available(w, 'local', { nodeAffinity: inZone('west') });
    const pod = await w.pod('app', undefined, [await w.claim('data')], { nodeSelector: { world: w.id } });
    const message = "1 node(s) didn't find available persistent volumes to bind";
    await w.api.patchStatus(pod, { conditions: [{ type: 'PodScheduled', status: 'False', message }] });
    const [waiting, refusal] = await blocked(w, 'pod/app', 'WaitForPodScheduled', 'Unschedulable');
    expect(waiting.nearest[0]).toEqual({
      volume: `${w.id}-local`,
      mismatches: [{ field: 'nodeAffinity', has: 'zone In (west)', wanted: 'zone=east' }],
    });
    expect(refusal.message).toContain(message);
  });

  scenario('NodeAffinityConflict, for a placed pod and for one that no node suits', async (w) => {
    const node = await w.node('a', { metadata: { labels: { world: w.id, zone: 'east' } } });
    const source = { local: { path: '/mnt/disk' } };
    const { claim } = await bound(w, 'data', { source, nodeAffinity: inZone('west') });
    await w.pod('placed', node, [claim]);
    await w.pod('unplaced', undefined, [claim], { nodeSelector: { world: w.id } });
    for (const pod of ['placed', 'unplaced']) {
      const [{ message }] = await blocked(w, `pod/${pod}`, 'NodeAffinityConflict');
      expect(message).toMatch(/needs zone In \(west\), but .* zone=east$/);
    }
    await w.node('b', { metadata: { labels: { world: w.id, zone: 'west' } } });
    expect(await explain(w, 'pod/unplaced')).toMatchObject({ code: 0, reasons: [] });
  });

  scenario('Retained and StaleClaimRef, whose remedy keeps the volume for the new claim', async (w) => {
    await w.storageClass(STATIC);
    const volume = await released(w, 'data');
    const [retained] = await blocked(w, `pv/${volume.metadata.name}`, 'Retained');
    expect(retained.message).toMatch(/Released .* old-uid/);
    const claim = await w.claim('data');
    const [stale] = await blocked(w, 'pvc/data', 'StaleClaimRef', 'NoMatchingVolume');
    expect(stale.message).toMatch(new RegExp(`old-uid.*${claim.metadata.uid}`));
    await follow(stale);
    expect((await w.api.get(volume)).spec.claimRef).toEqual({ namespace: w.id, name: 'data' });
    await expect(follow(stale)).rejects.toThrow();
  });

  scenario('VolumeMissing, VolumeMismatch, VolumeTaken, ClaimLost, ClaimMisbound and ClaimNotOwned', async (w) => {
    const completed = { annotations: { 'pv.kubernetes.io/bind-completed': 'yes' } };
    await available(w, 'small', { size: '1Mi' });
    await bound(w, 'app-v5');
    const claims = await Promise.all([
      w.claim('missing', { volumeName: `${w.id}-none` }),
      w.claim('mismatch', { volumeName: `${w.id}-small` }),
      w.claim('taken', { volumeName: `${w.id}-app-v5` }),
      w.claim('lost', { metadata: completed, volumeName: `${w.id}-gone` }),
      w.claim('misbound', { metadata: completed, volumeName: `${w.id}-app-v5` }),
    ]);
    await w.pod('app', undefined, [...claims, { ephemeral: { volumeClaimTemplate: { spec: claims[0].spec } } }]);
    const { findings } = await explain(w, 'pod/app');
    expect(Object.fromEntries(findings.map(({ object, reason }) => [object.name, reason]))).toEqual({
      missing: 'VolumeMissing',
      mismatch: 'VolumeMismatch',
      taken: 'VolumeTaken',
      lost: 'ClaimLost',
      misbound: 'ClaimMisbound',
      app: 'ClaimNotOwned',
    });
    expect(findings.map(({ severity }) => severity)).toEqual(['critical', 'critical', ...Array(4).fill('blocking')]);
  });

  scenario('VolumeModeMismatch', async (w) => {
    await w.storageClass(STATIC);
    const { namespace, name, uid } = (await w.claim('data')).metadata;
    await w.volume('data', { volumeMode: 'Block', claimRef: { namespace, name, uid } });
    expect((await explain(w, `pv/${w.id}-data`)).reasons).toContain('VolumeModeMismatch');
  });

  scenario('ExternalDeletion and ReclaimFailed', async (w) => {
    const persistentVolumeReclaimPolicy = 'Delete';
    const volume = await released(w, 'csi', { persistentVolumeReclaimPolicy });
    await warn(w, volume, 'VolumeFailedDelete', 'it has snapshots');
    const [{ message }] = await blocked(w, `pv/${w.id}-csi`, 'ExternalDeletion');
    expect(message).toContain('it has snapshots');
    await released(w, 'nfs', { persistentVolumeReclaimPolicy, source: { nfs: { server: 'nfs', path: '/a' } } });
    await blocked(w, `pv/${w.id}-nfs`, 'ReclaimFailed');
  });

  scenario('RecycleBlocked, then Recycling', async (w) => {
    const source = { nfs: { server: 'nfs', path: '/a' } };
    const { metadata } = await released(w, 'data', { persistentVolumeReclaimPolicy: 'Recycle', source });
    const pod = await w.pod('app', undefined, [{ persistentVolumeClaim: { claimName: 'data' } }]);
    await blocked(w, `pv/${metadata.name}`, 'RecycleBlocked');
    await w.api.remove(pod);
    const annotations = { 'volume-controllers/recycles': `${metadata.uid}/old-uid` };
    await w.pod(`recycler-for-${metadata.name}`, undefined, [source], { metadata: { annotations } });
    await blocked(w, `pv/${metadata.name}`, 'Recycling');
  });
}
