// The way back from a takeover while pods keep moving, which needs the mutating policy. See docs/takeover.md.
import { execFileSync } from 'node:child_process';
import { describe, expect } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { chartOn } from '../support/chart.ts';
import { UPSTREAM_VOLUME_CONTROLLERS } from '../support/cluster.ts';
import { useCluster } from '../support/suite.ts';
import { eventually } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';
import { startChurn } from './migration/churn.ts';

const { 'kube-apiserver': apiServer } = await findPrograms(['kube-apiserver']);
const minor = Number(/v1\.(\d+)/.exec(execFileSync(apiServer, ['--version']).toString())[1]);
const BETA = ['--feature-gates=MutatingAdmissionPolicy=true', '--runtime-config=admissionregistration.k8s.io/v1beta1'];

(minor >= 34 ? describe : describe.skip)('with the mutating policy', () => {
  const suite = useCluster({ apiServerFlags: minor < 36 ? BETA : [] });

  suite.alone(
    'pods move throughout a takeover and its hand-back',
    async (w, run) => {
      const chart = await chartOn(suite.cluster, w.id, { takeover: { enabled: true } });
      const upstream = await suite.cluster.runUpstream(
        [...UPSTREAM_VOLUME_CONTROLLERS, 'pv-protection', 'pvc-protection'],
        ['--use-service-account-credentials', '--kube-api-qps=50', '--pvclaimbinder-sync-period=1s'],
      );
      /** A pod that is gone before upstream has looked at it leaves an attachment of which upstream never learns. */
      const noticedByUpstream = (volume, { metadata }) =>
        eventually(
          `upstream has tried to attach ${volume.metadata.name} to ${metadata.name}`,
          () =>
            upstream
              .output()
              .split('\n')
              .some(
                (line) =>
                  line.includes('AttachVolume started') &&
                  [diskOf(volume), metadata.name].every((name) => line.includes(`"${name}"`)),
              ),
          180,
        );
      const churn = await startChurn(w, { mayLeave: noticedByUpstream });
      try {
        const ours = await run(chart.flags, { ready: false });
        await chart.lock();
        await eventually('it has taken over', ours.isReady);
        await churn.progress();
        expect([churn.faults, await ours.metric('volume_controllers_foreign_writes_total')]).toEqual([[], 0]);

        expect(await ours.stop('SIGTERM')).toBe(0);
        await chart.unlock();
        await churn.pause();
        churn.resume();
        await churn.pause();
        await churn.onlyAnchors();
        expect([churn.harm(), churn.mounted(), upstream.alive()]).toEqual([[], 3, true]);
      } finally {
        churn.stop();
        await upstream.stop();
      }
    },
    400_000,
  );
});
