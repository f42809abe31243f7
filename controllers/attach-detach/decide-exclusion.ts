import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning, type Notice, type Wait } from '../../pkg/model/decision.ts';
import { attachmentName, parseCsiDisk, type DiskName } from '../../pkg/model/disk.ts';
import { attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { PODS } from '../../pkg/model/resources.ts';
import { usesOfDisk, type Use } from './demand.ts';
import { policyOf, standingOf, timeoutOf } from './failover.ts';
import {
  attachmentsByDisk,
  attachmentTopic,
  directDisksOf,
  nodesByDirectUse,
  nodeTopic,
  unrecordedByDriver,
  volumesByDisk,
  type AttachView,
  type Pair,
} from './view.ts';

/** Something that has a disk already. */
export interface Holder {
  readonly node: string;
  readonly attachment?: Attachment;
  /** Whether it is known to be a multi-node attachment, or known not to be. */
  readonly manyNodes?: boolean;
  /** From when it no longer counts, because its node can do no more I/O. */
  readonly lapsesAt?: number;
}

export type Exclusion =
  | {
      readonly blocked: true;
      readonly wait: Wait<'AttachedElsewhere'>;
      readonly notices: readonly Notice[];
      readonly holders: readonly Holder[];
    }
  /** `overridden` are attachments that still exist and no longer count. */
  | { readonly blocked: false; readonly overridden: readonly Holder[] };

/** Every VolumeAttachment of a disk, whoever made it and in whatever state. */
export function attachmentsOfDisk(view: AttachView, disk: DiskName): Attachment[] {
  const viaVolumes = view.volumes
    .by(volumesByDisk, disk)
    .flatMap(({ name }) => view.attachments.by(attachmentsByVolume, name));
  // The volume that an attachment names may be gone, or made again for another disk. Its name still tells.
  const csi = parseCsiDisk(disk);
  const nodes = new Set(view.attachments.by(unrecordedByDriver, csi?.driver ?? '').map(({ nodeName }) => nodeName));
  const viaName = [...nodes]
    .flatMap((node) => (csi && view.attachments.get(attachmentName(csi, node))) ?? [])
    .filter((attachment) => !attachment.disk && !viaVolumes.includes(attachment));
  return [
    ...view.attachments.by(attachmentsByDisk, disk),
    ...viaVolumes.filter((attachment) => !attachment.disk),
    ...viaName,
  ];
}

function csiHolders(view: AttachView, disk: DiskName, now: number): Holder[] {
  return attachmentsOfDisk(view, disk).map((attachment) => {
    const { nodeName: node, record, deletedAt, detachError } = attachment;
    const volume = view.volumes.get(attachment.volumeName);
    const holder = { node, attachment, manyNodes: record?.manyNodes ?? volume?.source.manyNodes };
    if (deletedAt === undefined || detachError === undefined) return holder;
    // A node that is only NotReady may still be writing, however long its detach has been failing.
    const standing = standingOf(view, { node, disk }, now, attachment);
    if (standing.fence) return { ...holder, lapsesAt: now };
    const className = volume?.className ?? record?.className ?? '';
    return standing.deletedAt === undefined
      ? holder
      : { ...holder, lapsesAt: standing.deletedAt + timeoutOf(view, policyOf(view, className, record)) };
  });
}

function directHolders(view: AttachView, disk: DiskName): Holder[] {
  const present = view.nodes
    .by(directDisksOf, disk)
    .map((node) => ({ node: node.name, manyNodes: node.records.find((record) => record.disk === disk)?.manyNodes }));
  // The entry went with its Node, but the machine may still have the disk mounted.
  const departed = [...view.nodes.departed.values()].flatMap(({ last, at, final }) => {
    if (!directDisksOf(last).includes(disk) || (final && (last.fenced || !last.inUse.includes(disk)))) return [];
    const record = last.records.find((each) => each.disk === disk);
    return {
      node: last.name,
      manyNodes: record?.manyNodes,
      lapsesAt: at + timeoutOf(view, policyOf(view, record?.className ?? '', record)),
    };
  });
  // A Node that was made again has lost its entry, and a restart forgets one that was deleted. These traces remain.
  const uses = usesOfDisk(view, disk);
  const unmounting = view.nodes
    .by(nodesByDirectUse, disk)
    .filter(({ name, ready, fenced }) => ready && !fenced && !uses.some(({ pod }) => pod.nodeName === name))
    .map(({ name }) => ({ node: name }));
  const running = uses
    .filter(({ pod }) => pod.phase === 'Running' && !pod.shutDown && !view.nodes.get(pod.nodeName))
    .filter(({ pod }) => !view.nodes.departed.get(pod.nodeName)?.last.fenced)
    .map(({ pod, manyNodes }) => ({ node: pod.nodeName, manyNodes }));
  const all = [...present, ...running, ...departed, ...unmounting];
  return all.filter(({ node }, index) => all.findIndex((other) => other.node === node) === index);
}

/** When several nodes want a free disk, it goes to the one that has it mounted, and else to the oldest pod. */
function preferredNode(view: AttachView, pair: Pair, uses: readonly Use[]): string | undefined {
  const score = ({ pod }: Use): number =>
    2 * Number(pod.phase === 'Running') + Number(view.nodes.get(pod.nodeName)?.inUse.includes(pair.disk) ?? false);
  const outranks = (a: Use, b: Use): boolean => (score(a) - score(b) || b.pod.createdAt - a.pod.createdAt) > 0;
  return usesOfDisk(view, pair.disk).find((rival) => {
    const node = view.nodes.get(rival.pod.nodeName);
    const canTakeIt =
      node?.managed && !node.fenced && (node.ready || (rival.pod.phase === 'Running' && !rival.pod.shutDown));
    return canTakeIt && node.name !== pair.node && uses.every((use) => outranks(rival, use));
  })?.pod.nodeName;
}

function describe({ node, attachment }: Holder, view: AttachView): string {
  if (attachment?.deletedAt === undefined)
    return view.nodes.get(node) ? `attached to node ${node}` : `attached to deleted node ${node}`;
  return attachment.detachError === undefined
    ? `being detached from node ${node}`
    : `failing to detach from node ${node}: ${attachment.detachError}`;
}

function multiAttachNotice({ pod, name }: Use, others: readonly Use[], state: string): Notice {
  // A pod's owner may not be allowed to learn the names of pods in other namespaces.
  const near = [
    ...new Set(others.filter((other) => other.pod.namespace === pod.namespace).map((other) => other.pod.name)),
  ].sort();
  const far = new Set(others.filter((other) => other.pod.namespace !== pod.namespace).map((other) => other.pod.uid))
    .size;
  const users = [near.length ? `pod(s) ${near.join(', ')}` : '', far ? `${far} pod(s) in different namespaces` : '']
    .filter(Boolean)
    .join(' and ');
  const why = users ? `Volume is already used by ${users}` : 'Volume is already exclusively attached to one node';
  return warning(PODS, pod, 'FailedAttachVolume', `Multi-Attach error for volume "${name}" ${why}. It is ${state}`);
}

/** Whether a pair that has no attachment of its own may get one. */
export function decideExclusion(view: AttachView, pair: Pair, uses: readonly Use[], now: number): Exclusion {
  const { disk } = pair;
  const isCsi = parseCsiDisk(disk) !== undefined;
  const manyNodes = uses.every((use) => use.manyNodes);
  const all = isCsi ? csiHolders(view, disk, now) : directHolders(view, disk);
  const rivals = all.filter((holder) => !manyNodes || holder.manyNodes === false);
  const holders = rivals.filter(({ lapsesAt = Infinity }) => lapsesAt > now);
  const name = uses[0]?.name ?? disk;
  if (holders.length) {
    const state = holders
      .map((holder) => describe(holder, view))
      .sort()
      .join(' and ');
    const others = holders.flatMap(({ node }) => (node === pair.node ? [] : usesOfDisk(view, disk, node)));
    const lapsesAt = Math.max(...holders.map((holder) => holder.lapsesAt ?? Infinity));
    const wakeOn = [
      disk,
      ...holders.flatMap(({ node, attachment }) => [
        nodeTopic(node),
        ...(attachment ? [attachmentTopic(attachment.name)] : []),
      ]),
    ];
    const message = `volume ${name} can be attached to one node only, and is ${state}`;
    const wait = {
      reason: 'AttachedElsewhere',
      message,
      until: Number.isFinite(lapsesAt) ? lapsesAt : undefined,
      wakeOn,
    } as const;
    return { blocked: true, wait, holders, notices: uses.map((use) => multiAttachNotice(use, others, state)) };
  }

  const promised = view.unsettled?.nodes(isCsi ? 'attach' : 'report', disk) ?? [];
  const isExclusive = (node: string): boolean =>
    !manyNodes || usesOfDisk(view, disk, node).some((use) => !use.manyNodes);
  const ahead =
    promised.find((node) => node !== pair.node && isExclusive(node)) ??
    (manyNodes || promised.length ? undefined : preferredNode(view, pair, uses));
  if (ahead === undefined) return { blocked: false, overridden: rivals };
  const message = `volume ${name} can be attached to one node only, and goes to node ${ahead} first`;
  return {
    blocked: true,
    wait: { reason: 'AttachedElsewhere', message, wakeOn: [disk, nodeTopic(ahead)], routine: true },
    holders: [{ node: ahead }],
    notices: [],
  };
}
