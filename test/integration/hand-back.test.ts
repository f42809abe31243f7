// Into a takeover and out again beside the real kube-controller-manager, while pods keep moving. See docs/takeover.md.
import { execFileSync } from 'node:child_process';
import { expect, test } from '@jest/globals';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import { releaseOn } from '../support/chart.ts';
import { startCluster } from '../support/cluster.ts';
import { eventually } from '../support/wait.ts';
import { createWorld } from '../support/world.ts';
import { startChurn } from './migration/churn.ts';
import { superviseUpstream } from './migration/upstream.ts';

const { 'kube-apiserver': apiServer } = await findPrograms(['kube-apiserver']);
const minor = Number(/v1\.(\d+)/.exec(execFileSync(apiServer, ['--version']).toString())[1]);
const BETA = ['--feature-gates=MutatingAdmissionPolicy=true', '--runtime-config=admissionregistration.k8s.io/v1beta1'];
const MUTATING = minor >= 34 && minor < 36 ? BETA : [];

const skewedBy = (ms) => ({
  NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(`const {now} = Date; Date.now = () => now() + ${ms}`)}`,
});
const hasStarted = (ours) =>
  eventually(
    'all three have started',
    () => ours.logs().filter(({ message }) => message === 'started').length >= 3,
    90,
  );

async function enterAndLeave({ apiServerFlags, upstream: upstreamOptions, skewMs }) {
  const cluster = await startCluster({ apiServerFlags });
  let churn, upstream;
  try {
    const w = await createWorld(cluster);
    upstream = await superviseUpstream(cluster, { ...upstreamOptions, onExit: () => churn?.excuseUnlisted() });
    churn = await startChurn(w, { detachMs: 300 });
    const release = releaseOn(cluster, w.id, { takeover: { enabled: true } });
    const start = (flags) => cluster.run([...flags, '--takeover-claim-duration=15s'], { env: skewedBy(skewMs) });

    const flags = await release.install();
    const first = await start(flags);
    await hasStarted(first);
    await churn.progress();
    const second = await start(flags);
    expect(await first.stop('SIGTERM')).toBe(0);
    await hasStarted(second);
    await churn.progress();
    expect([churn.faults, upstream.exits()]).toEqual([[], 0]);
    expect(await second.metric('volume_controllers_foreign_writes_total')).toBe(0);

    await Promise.all([release.uninstall(), second.stop('SIGTERM')]);
    await churn.progress();
    expect([churn.faults, upstream.exits()]).toEqual([[], 1]);

    // The next install adopts the policies, and ends in an outage.
    const third = await start(await release.install());
    await hasStarted(third);
    await churn.progress();
    await third.stop('SIGKILL');
    await churn.progress();
    await churn.pause();
    await churn.onlyAnchors();
    expect([churn.faults, churn.mounted(), upstream.exits()]).toEqual([[], 3, 2]);
  } finally {
    churn?.stop();
    upstream?.end();
    await cluster.stop();
  }
}

test.concurrent.each([
  ['a standby, and our clock ten minutes ahead', { upstream: { replicas: 2 }, skewMs: 600_000 }],
  [
    'one user, the mutating policy where there is one, and our clock ten minutes behind',
    { apiServerFlags: MUTATING, upstream: { asOneUser: true }, skewMs: -600_000 },
  ],
])('a rollout restarts nothing; an uninstall and an outage hand back: %s', (_, each) => enterAndLeave(each), 500_000);
