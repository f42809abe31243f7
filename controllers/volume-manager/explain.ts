import type { Explainer } from '../../pkg/findings/explainer.ts';
import type { DetailedPod } from '../../pkg/findings/details.ts';
import { aboutPod, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { describe } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import { parseCsiDisk } from '../../pkg/model/disk.ts';
import { formatAge } from '../../pkg/model/duration.ts';
import { isLive } from '../../pkg/model/lease.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { volumeManagerLease } from '../../pkg/model/volume-manager-lease.ts';
import { NODE_LEASES } from '../../pkg/model/node-lease.ts';

/** Allows for a clock that differs from the node's. */
const GRACE_MS = 5000;

const managerKey = (node: string): string => keyOf({ namespace: NODE_LEASES, name: volumeManagerLease(node) });
const kubeletKey = (node: string): string => keyOf({ namespace: NODE_LEASES, name: node });
const awaitsMount = ({ nodeName, phase, claims, deletedAt }: DetailedPod): boolean =>
  nodeName !== '' && phase === 'Pending' && claims.length > 0 && deletedAt === undefined;

/** The manager's records are files on its node, so only what it shows in the API can be explained. */
function mountFindings(view: ClusterSnapshot, pod: DetailedPod): Finding[] {
  const node = view.nodes.get(pod.nodeName);
  const lease = view.leases.get(managerKey(pod.nodeName));
  if (!awaitsMount(pod) || !node || !lease) return [];
  // A manager's Lease stays behind when a kubelet takes over its node.
  if ((view.leases.get(kubeletKey(node.name))?.renewedAt ?? 0) > lease.renewedAt) return [];
  const manager = `the volume manager of node ${node.name}`;
  const found = (reason: Finding['reason'], message: string, advice: string): Finding => ({
    ...aboutPod(pod, reason, message, describe(manager, refOf('node', node), advice)),
    cause: refOf('node', node),
  });
  if (!isLive(lease, view.now, GRACE_MS)) {
    const message = `${manager} is not running: Lease ${keyOf(lease)} was last renewed ${formatAge(view.now - lease.renewedAt)} ago`;
    return [found('ControllerDown', message, 'Start it again with the same --root-dir, which holds its records')];
  }
  return pod.claims.flatMap((key) => {
    const { name, disk } = boundVolume(view, pod, key) ?? {};
    const driver = disk && parseCsiDisk(disk)?.driver;
    if (!driver || view.drivers.get(driver)?.attachRequired === false || node.inUse.has(disk)) return [];
    const message = `${manager} has not listed volume ${name ?? ''} in volumesInUse, which it does before it mounts`;
    return found('NotReportedInUse', message, `If this lasts, check that it serves driver ${driver}, and read its log`);
  });
}

export const explainer: Explainer = {
  async read(view) {
    const nodes = [...view.pods.values()].filter(awaitsMount).map(({ nodeName }) => nodeName);
    await view.leases.fetch(nodes.map(managerKey));
    await view.leases.fetch(nodes.filter((node) => view.leases.get(managerKey(node))).map(kubeletKey));
  },
  pod: mountFindings,
};
