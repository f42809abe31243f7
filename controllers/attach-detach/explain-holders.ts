import { isNamedFor, type Attachment } from '../../pkg/model/attachment.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import type { DetailedPod } from '../../pkg/findings/details.ts';
import { memo } from '../../pkg/findings/memo.ts';
import { stopPods } from '../../pkg/findings/stop-pods.ts';
import type { DetailedVolume } from '../../pkg/findings/storage-details.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import { podVolumesOfDisk } from './desired-state.ts';
import { refOf, someOf, type Advice, type Finding } from '../../pkg/findings/finding.ts';
import { attachmentsByVolume, volumesByDisk } from '../../pkg/model/indexes.ts';
import { ADMIN, describe, inSteps, mergePatch, OWNER } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';
import { attachmentsByDisk, type AttachSnapshot } from './view.ts';

const nodesWithUnidentified = new WeakMap<AttachSnapshot, readonly string[]>();

/**
 * The nodes that have an attachment whose disk only its name tells, as a hash. They are found once for a snapshot:
 * under kube-controller-manager no attachment has a record, and to try every node for every disk would be quadratic.
 */
function nodesToTry(view: AttachSnapshot): readonly string[] {
  let nodes = nodesWithUnidentified.get(view);
  if (!nodes) {
    const unidentified = [...view.attachments.values()].filter(
      (each) => !each.disk && !isNamedFor(each, view.volumes.get(each.volumeName)?.disk ?? ''),
    );
    nodesWithUnidentified.set(view, (nodes = [...new Set(unidentified.map(({ nodeName }) => nodeName))]));
  }
  return nodes;
}

/** Every attachment of a disk, at a cost that does not grow with the cluster. List the attachments first. */
export function attachmentsInSnapshot(view: AttachSnapshot, disk: DiskName): Attachment[] {
  const csi = parseCsiDisk(disk);
  const unrecorded = [
    ...view.volumes.by(volumesByDisk, disk).flatMap(({ name }) => view.attachments.by(attachmentsByVolume, name)),
    ...nodesToTry(view).flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? []),
  ].filter((each) => !each.disk);
  return [...new Set([...view.attachments.by(attachmentsByDisk, disk), ...unrecorded])];
}

/** Kubernetes ignores ReadWriteOnce on these, and two nodes do a file server no harm. */
const FILE_SERVERS = /nfs|efs|smb|cifs|cephfs|file|gluster|lustre|fsx|juicefs|fuse|s3|blob/i;

const isServedAsFiles = ({ source, spec }: DetailedVolume): boolean =>
  source.isFileShare === true ||
  FILE_SERVERS.test(source.driver ?? '') ||
  ['server', 'share'].some((key) => key in (spec?.csi.volumeAttributes ?? {}));

/** A pod on a node that is down shows Running for ever, and proves nothing. */
function runningUsers(view: AttachSnapshot, disk: DiskName): DetailedPod[] {
  const runs = ({ phase, containers }: DetailedPod): boolean =>
    containers.length ? containers.some(({ running }) => running) : phase === 'Running';
  return podVolumesOfDisk(view, disk)
    .flatMap(({ pod }) => view.pods.get(keyOf(pod)) ?? [])
    .filter((pod) => runs(pod) && (view.nodes.get(pod.nodeName)?.ready ?? view.nodes.hidden))
    .sort((a, b) => a.createdAt - b.createdAt);
}

/** A single-node disk that two nodes really have, by their attachments or by the pods that run there. */
export const doubleUse = (view: AttachSnapshot, disk: DiskName): Finding[] =>
  memo(view, `double ${disk}`, () => findDoubleUse(view, disk));

function findDoubleUse(view: AttachSnapshot, disk: DiskName): Finding[] {
  const volumes = view.volumes.by(volumesByDisk, disk).flatMap(({ name }) => view.volumes.get(name) ?? []);
  const [volume] = volumes.filter(({ source }) => !source.manyNodes).sort((a, b) => a.name.localeCompare(b.name));
  if (volumes.length && !volume) return [];
  const attached = attachmentsInSnapshot(view, disk).filter((each) => each.attached);
  if (!volume && !attached.some(({ record }) => record?.manyNodes === false)) return [];
  // Drivers of node-local storage may use one handle on every node.
  const pods = volumes.length > 1 && volume?.nodeAffinity ? [] : runningUsers(view, disk);
  const attachedTo = new Set(attached.map(({ nodeName }) => nodeName));
  const nodes = [...new Set([...attachedTo, ...pods.map(({ nodeName }) => nodeName)])].sort();
  if (nodes.length < 2) return [];

  const name = volume?.name ?? (attached[0]?.volumeName || disk);
  const object = refOf('pv', { name });
  const users = pods.length
    ? `; it is mounted by pod ${someOf(pods.map((pod) => `${pod.name} on ${pod.nodeName}`))}`
    : '';
  const state = `${attachedTo.size > 1 ? 'attached to' : 'in use on'} nodes ${nodes.length > 3 ? someOf(nodes) : nodes.join(' and ')}`;
  const message = `volume ${name} allows one node only, but is ${state}${users}`;
  const since = Math.max(...[...attached, ...pods.slice(-1)].map(({ createdAt }) => createdAt));
  const common = { reason: 'DoubleAttachment', object, message, since } as const;
  if (attachedTo.size < 2 && volume && isServedAsFiles(volume)) {
    const advice =
      'Nothing enforces the access mode of a file share. Run the pods on one node, unless they can share their files';
    return [{ ...common, severity: 'warning', ...describe(OWNER, object, advice) }];
  }
  const plan = stopPods(view, pods, 'keep-stopped');
  const unguarded = attached.length ? '' : ' Its driver has attachRequired: false, so nothing keeps it to one node.';
  const advice = `Two nodes that write to one file system corrupt it.${unguarded} Stop its pods, check the file system, and start them again on a single node. ${plan.how}`;
  return [{ ...common, ...inSteps(ADMIN, advice, plan.stop, object) }];
}

/** A holder of the pod's own Deployment. An old one gives the volume up only once the new pod is ready, which is never. */
export function siblingOf(view: ClusterSnapshot, pod: Pod, holders: readonly Pod[]) {
  const own = view.pods.get(keyOf(pod))?.rollout;
  const sibling = holders
    .filter((each) => each.namespace === pod.namespace && each.deletedAt === undefined)
    .map((each) => view.pods.get(keyOf(each))?.rollout)
    .find((rollout) => own && rollout?.deployment === own.deployment);
  return sibling && { deployment: sibling.deployment, isDeadlocked: sibling.revision !== own?.revision };
}

/** What frees a volume for `pod` from the running pods that hold it. */
export function freeFrom(view: ClusterSnapshot, pod: Pod, holders: readonly Pod[], choices: string): Advice {
  const object = refOf('pod', holders[0] ?? pod);
  const sibling = siblingOf(view, pod, holders);
  if (sibling?.isDeadlocked) {
    const patch = { spec: { strategy: { type: 'Recreate', rollingUpdate: null } } };
    return {
      actor: OWNER,
      advice: 'Let the Deployment stop the old pod first, at the price of a short outage',
      remedy: mergePatch({ kind: 'deployment', name: sibling.deployment, namespace: pod.namespace }, patch),
    };
  }
  if (sibling)
    return describe(
      OWNER,
      object,
      `Replicas of Deployment ${sibling.deployment} cannot share this volume: run one, or use a StatefulSet or a ReadWriteMany volume`,
    );
  const plan = stopPods(view, holders.slice(0, 10), 'keep-stopped');
  return inSteps(OWNER, `${choices}. ${plan.how}`, plan.stop, object);
}
