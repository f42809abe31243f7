// The Kubernetes project's own hostpath driver and sidecars, from a folder that the user gives.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { eventually } from '../support/wait.ts';

const SIDECARS = ['csi-provisioner', 'csi-attacher', 'csi-resizer'];

export function checkPeers(folder) {
  const programs = ['hostpathplugin', ...SIDECARS];
  if (folder && programs.every((name) => existsSync(join(folder, name)))) return folder;
  console.error(`Give the path of a folder that holds ${programs.join(', ')}.`);
  return process.exit(2);
}

/** Starts the driver. Each of `sides` starts its processes, which have the flags given here in common. */
export async function startHostpath(cluster, folder, driverName, moreFlags) {
  const { plane } = cluster;
  const [socket, state] = [plane.file('csi.sock'), plane.file('hostpath')];
  plane.launch('hostpathplugin', join(folder, 'hostpathplugin'), [
    ...[`--endpoint=unix://${socket}`, `--statedir=${state}`, `--drivername=${driverName}`],
    ...['--nodeid=a', '--enable-attach', '--enable-topology=false'],
  ]);
  await eventually('the driver listens', () => existsSync(socket));
  const flags = [`--kubeconfig=${plane.kubeconfig}`, `--csi-address=${socket}`, ...moreFlags];
  // The sidecars let $KUBECONFIG override their flag.
  const env = { ...process.env, KUBECONFIG: plane.kubeconfig };
  const stateFile = join(state, 'state.json');
  return {
    sides: {
      ours: async () => [await cluster.run(['--controllers=csi-provisioner,csi-attacher,expand', ...flags])],
      upstream: async () => SIDECARS.map((name) => plane.launch(name, join(folder, name), flags, env)),
    },
    /** A read may catch the driver in the middle of its write. */
    disks: () =>
      eventually(
        "the driver's state",
        () => (existsSync(stateFile) && JSON.parse(readFileSync(stateFile, 'utf8')).Volumes) || [],
      ),
  };
}
