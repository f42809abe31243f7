// The way back from a takeover while pods keep moving, which needs the mutating policy. See docs/takeover.md.
import { execFileSync } from 'node:child_process';
import { describe, expect } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { chartOn } from '../support/chart.ts';
import { useCluster } from '../support/suite.ts';
import { consistently, eventually, range } from '../support/wait.ts';
import { diskOf } from '../support/world.ts';
import { startChurn } from './migration/churn.ts';
import { runUpstreamWithAccounts } from './migration/upstream.ts';

const { 'kube-apiserver': apiServer } = await findPrograms(['kube-apiserver']);
const minor = Number(/v1\.(\d+)/.exec(execFileSync(apiServer, ['--version']).toString())[1]);
const BETA = ['--feature-gates=MutatingAdmissionPolicy=true', '--runtime-config=admissionregistration.k8s.io/v1beta1'];

function logged(upstream, what, volume, node) {
  const words = [what, `"${diskOf(volume)}"`, `"${node.metadata.name}"`];
  const lines = () => upstream.output().split('\n');
  const isLogged = () => lines().some((line) => words.every((word) => line.includes(word)));
  return eventually(`upstream logs ${words.join(' ')}`, isLogged, 180);
}

(minor >= 34 ? describe : describe.skip)('with the mutating policy', () => {
  const suite = useCluster({ apiServerFlags: minor < 36 ? BETA : [] });

  // Upstream tries the refused detach and the refused attach by turns. With eight volumes, some are at either turn.
  suite.alone(
    'volumes that move while nobody may write are detached before they are attached again',
    async (w, run) => {
      const chart = await chartOn(suite.cluster, w.id, { takeover: { enabled: true } });
      await chart.lock();
      const [ours, upstream] = [await run(chart.flags), await runUpstreamWithAccounts(suite.cluster)];
      try {
        const [from, to] = [await w.node('from'), await w.node('to')];
        await Promise.all([w.csiNode(from), w.csiNode(to)]);
        const workloads = await Promise.all(
          range(8).map(async (index) => {
            const { volume, claim } = await w.bound(`data-${index}`);
            const pod = await w.pod(`app-${index}`, from, [claim]);
            await w.completeAttach(volume, from);
            await logged(upstream, 'Attach succeeded', volume, from);
            return { volume, claim, pod };
          }),
        );
        const volumes = workloads.map(({ volume }) => volume);

        await ours.stop('SIGTERM');
        for (const { claim, pod } of workloads) {
          await w.api.remove(pod);
          await w.pod(`${pod.metadata.name}-moved`, to, [claim]);
        }
        // Upstream takes a volume that it has just attached to be mounted until the Node next changes.
        await w.api.patch(from, { metadata: { annotations: { heartbeat: '1' } } });
        for (const volume of volumes) await logged(upstream, 'Detach failed', volume, from);

        await chart.handBack();
        for (const volume of volumes) await w.detachRequested(volume, from);
        await chart.unlock();
        const noneOn = async (node) =>
          !(await Promise.all(volumes.map((each) => w.attachment(each, node)))).some(Boolean);
        await consistently('no volume has a second attachment', () => noneOn(to), 3);
        await Promise.all(volumes.map((volume) => w.completeDetach(volume, from)));
        await Promise.all(volumes.map((volume) => w.completeAttach(volume, to)));
      } finally {
        await upstream.stop();
        await chart.unlock();
      }
    },
    200_000,
  );

  suite.alone(
    'pods move throughout a takeover and its hand-back',
    async (w, run) => {
      const chart = await chartOn(suite.cluster, w.id, { takeover: { enabled: true } });
      const upstream = await runUpstreamWithAccounts(suite.cluster);
      // Upstream looks for an attachment every half second. If it misses one, it ignores that volume for two minutes.
      const mayLeave = (volume, node) => logged(upstream, 'Attach succeeded', volume, node);
      const churn = await startChurn(w, { mayLeave });
      try {
        const ours = await run(chart.flags, { ready: false });
        await chart.lock();
        await eventually('it has taken over', ours.isReady);
        await churn.progress();
        expect([churn.faults, await ours.metric('volume_controllers_foreign_writes_total')]).toEqual([[], 0]);

        expect(await ours.stop('SIGTERM')).toBe(0);
        await chart.handBack();
        await churn.detachesDone();
        await chart.unlock();
        // The mutating policy may have swallowed a last entry, which upstream writes again with the node's next one.
        await churn.visitEachNode();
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
