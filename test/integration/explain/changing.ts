import { expect } from '@jest/globals';
import { workload } from './scenes.ts';

export function changingScenarios({ scenario, explain, blocked, suite }) {
  scenario('each stage of a resize', async (w) => {
    await w.storageClass({ allowVolumeExpansion: true });
    const { claim, pod, volume } = await workload(w);
    await w.api.patch(claim, { spec: { resources: { requests: { storage: '2Gi' } } } });
    const stage = async (storage, type, reason, message = 'told so') => {
      const conditions = [{ type, status: 'True', message, lastTransitionTime: '2020-01-01T00:00:00Z' }];
      await w.api.patchStatus(claim, {
        allocatedResources: { storage: '2Gi' },
        allocatedResourceStatuses: { storage },
        conditions,
      });
      const [finding] = await blocked(w, 'pvc/data', reason);
      expect(finding.since).toBe('2020-01-01T00:00:00Z');
      return finding;
    };
    const [asked] = await blocked(w, 'pvc/data', 'ExternalExpanding');
    expect(asked.message).toBe(`growing from 1Gi to 2Gi: the resizer of ${w.driver} has not started`);
    expect((await stage('ControllerResizeInProgress', 'Resizing', 'ExternalExpanding')).message).toContain(
      'is growing the volume',
    );
    if (suite.cluster.minor < 32) {
      // The server drops the resize status, so only the conditions tell the stage.
      await w.api.patch(volume, { spec: { capacity: { storage: '2Gi' } } });
      return void (await stage('NodeResizePending', 'FileSystemResizePending', 'NodeResizePending'));
    }
    const inUse = await stage(
      'ControllerResizeInProgress',
      'ControllerResizeError',
      'VolumeInUse',
      'code = FailedPrecondition',
    );
    expect(inUse.remedy).toContain('pod app');
    expect(await stage('ControllerResizeInfeasible', 'ControllerResizeError', 'ResizeInfeasible')).toMatchObject({
      message: expect.stringContaining('told so'),
      advice: expect.stringContaining('Lower'),
    });
    await w.api.patch(volume, { spec: { capacity: { storage: '2Gi' } } });
    const kubelet = `the kubelet of node ${w.id}-a`;
    expect((await stage('NodeResizeInProgress', 'FileSystemResizePending', 'NodeResizePending')).actor).toBe(kubelet);
    expect((await stage('NodeResizeInfeasible', 'NodeResizeError', 'ResizeInfeasible')).advice).toContain(
      `node plugin of ${w.driver}`,
    );
    await w.api.patchStatus(claim, { allocatedResourceStatuses: { storage: 'NodeResizePending' } });
    await w.api.remove(pod);
    const { findings } = await explain(w, 'pvc/data');
    expect(findings.find(({ reason }) => reason === 'NodeResizePending').advice).toBe(
      'Start a pod that uses the claim',
    );
  });

  scenario('each stage of a change of attributes', async (w) => {
    const { claim } = await workload(w);
    if (suite.cluster.minor < 34) {
      // The server has no such API, and that is no gap in what was seen.
      return expect((await explain(w, 'pvc/data')).findings).toEqual([]);
    }
    await w.api.patch(claim, { spec: { volumeAttributesClassName: w.id } });
    await blocked(w, 'pvc/data', 'AttributesClassMissing');
    await w.api.create({
      kind: 'VolumeAttributesClass',
      metadata: { name: w.id },
      driverName: w.driver,
      parameters: { iops: '1' },
    });
    await blocked(w, 'pvc/data', 'ExternalModifying');
    await w.api.patchStatus(claim, {
      modifyVolumeStatus: { targetVolumeAttributesClassName: w.id, status: 'Infeasible' },
      conditions: [{ type: 'ModifyVolumeError', status: 'True', message: 'too few iops' }],
    });
    expect((await blocked(w, 'pvc/data', 'ModifyInfeasible'))[0].message).toBe('too few iops');
  });

  scenario('StillInUse and FinalizerHeld name each finalizer and its holder', async (w) => {
    const { claim, volume } = await workload(w, {
      metadata: { finalizers: ['kubernetes.io/pv-protection', 'external-attacher/test'] },
      claim: { metadata: { finalizers: ['kubernetes.io/pvc-protection', 'backup.example.com/hold'] } },
    });
    await w.api.remove(claim);
    await w.api.remove(volume);
    const { findings, code } = await explain(w, 'pvc/data');
    expect(code).toBe(1);
    expect(findings.map(({ object, reason, message }) => `${object.kind} ${reason} ${message}`).sort()).toEqual([
      expect.stringMatching(
        /^pv FinalizerHeld .*external-attacher\/test is held by the driver's attacher.* node \S+-a$/,
      ),
      expect.stringMatching(/^pv StillInUse .*claim \S+\/data.*kubernetes.io\/pv-protection/),
      expect.stringMatching(/^pvc FinalizerHeld .*backup.example.com\/hold is held by .*\(backup.example.com\)/),
      expect.stringMatching(/^pvc StillInUse .*pod app.*kubernetes.io\/pvc-protection/),
    ]);
    expect(findings.every(({ since }) => since)).toBe(true);
  });
}
