import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { quote } from '../../controllers/diagnosis/report.ts';
import { Paths } from '../../controllers/volume-manager/paths.ts';
import { holdsPod } from '../../controllers/volume-manager/records.ts';
import { Cluster } from '../../pkg/sandbox/cluster.ts';
import { ControlPlane } from '../../pkg/sandbox/control-plane/control-plane.ts';
import { findPrograms } from '../../pkg/sandbox/control-plane/programs.ts';
import type { Storage } from '../../pkg/sandbox/csi-driver/backend.ts';
import type { NodeLayout } from '../../pkg/sandbox/kubelet.ts';
import { nodesReady, showTour } from '../../pkg/sandbox/tour.ts';
import { aborted } from '../../pkg/time/waiting.ts';
import { connect } from '../connect.ts';
import { readFlags } from '../../pkg/flags/flags.ts';
import { ELECTION_FLAGS, electionFrom } from '../run/flags.ts';
import { stopSignal } from '../signals.ts';

const say = (line: string): void => void process.stdout.write(`${line}\n`);
const LAYOUT: NodeLayout = { pathInPod: (root, mount) => new Paths(root).inPod(mount), holdsPod };

/** Puts this very program under its two names in a folder for PATH, since it may be running from a checkout. */
function installCommands(plane: ControlPlane): string {
  const folder = plane.file('bin');
  mkdirSync(folder);
  for (const name of ['volume-controllers', 'kubectl-volumes']) {
    const command = [process.execPath, fileURLToPath(new URL(`${name}.js`, import.meta.url))].map(quote).join(' ');
    writeFileSync(join(folder, name), `#!/bin/sh\nexec ${command} "$@"\n`, { mode: 0o755 });
  }
  return folder;
}

function invite(plane: ControlPlane, apiServer: string): void {
  const bin = dirname(apiServer);
  // Every bundled file is in dist/, beside examples/.
  const example = fileURLToPath(new URL('../examples/app.yaml', import.meta.url));
  say(`\nThe sandbox is up. In another terminal:\n\n  export KUBECONFIG=${quote(plane.kubeconfig)}`);
  const kubectl = existsSync(join(bin, 'kubectl')) ? `:${quote(bin)}` : '';
  say(`  export PATH=${quote(installCommands(plane))}:"$PATH"${kubectl}`);
  say(`  kubectl apply -f ${quote(example)}\n  kubectl get pods,pvc,pv,volumeattachments`);
  say('  volume-controllers explain pod/app');
  say(`\nLogs, mounts and volumes are in ${plane.folder}. Ctrl-C stops it all and removes them.`);
}

export async function runSandbox({ once, storage }: { once: boolean; storage: Storage }): Promise<number> {
  const signal = stopSignal();
  let plane: ControlPlane | undefined;
  let cluster: Cluster | undefined;
  try {
    const programs = await findPrograms(['etcd', 'kube-apiserver', 'kube-scheduler', 'kube-controller-manager']);
    say('Starting etcd, kube-apiserver, kube-scheduler, the controllers, a CSI driver and two nodes...\n');
    plane = await ControlPlane.start({ withoutAdmission: ['ServiceAccount', 'TaintNodesByCondition'], signal });
    cluster = new Cluster(plane, (await connect({ kubeconfig: plane.kubeconfig })).client, LAYOUT);
    await cluster.start(storage, electionFrom(readFlags(ELECTION_FLAGS, {})));
    await nodesReady(cluster, signal);
    await showTour(cluster, say, signal);
    if (once) return 0;
    invite(plane, programs['kube-apiserver']);
    await aborted(signal);
    return 0;
  } catch (error) {
    if (signal.aborted) return 0;
    throw error;
  } finally {
    await cluster?.stop();
    await plane?.stop();
  }
}
