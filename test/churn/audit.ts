import { attachmentRef, diskOf } from '../support/world.ts';

const KINDS = ['VolumeAttachment', 'Node', 'PersistentVolume', 'PersistentVolumeClaim'];

const listed = (node) => node?.status.volumesAttached?.map(({ name }) => name) ?? [];
const isDeleting = (object) => !object || object.metadata.deletionTimestamp !== undefined;

/** Goes through the changes in the order in which etcd made them. Every volume is a single-node CSI volume. */
function judge(changes, forceAfterMs) {
  const now = Object.fromEntries(KINDS.map((kind) => [kind, new Map()]));
  const volumes = new Map();
  /** The UIDs of attachments whose disk the node has shown as unused since it last listed it. */
  const letGo = new Set();
  const tally = { changes: changes.length, attaches: 0, detaches: 0, forced: 0, binds: 0, breaches: [] };
  const breach = (invariant, message) => tally.breaches.push(`invariant ${invariant}: ${message}`);
  const attachmentsOf = (nodeName) =>
    [...now.VolumeAttachment.values()].filter(({ spec }) => spec.nodeName === nodeName);
  const diskIn = ({ spec }) => diskOf(volumes.get(spec.source.persistentVolumeName));
  function noteUse(node, attachment) {
    const [disk, key] = [diskIn(attachment), attachment.metadata.uid];
    if (listed(node).includes(disk)) letGo.delete(key);
    else if (!node.status.volumesInUse?.includes(disk)) letGo.add(key);
  }

  const rules = {
    Node(before, node) {
      for (const disk of listed(node).filter((each) => !listed(before).includes(each))) {
        const volume = [...volumes.values()].find((each) => diskOf(each) === disk);
        const attachment = now.VolumeAttachment.get(attachmentRef(volume, node).metadata.name);
        if (isDeleting(attachment) || !attachment.status.attached) breach(2, `${disk} was listed while not attached`);
      }
      for (const attachment of node ? attachmentsOf(node.metadata.name) : []) noteUse(node, attachment);
    },
    VolumeAttachment(before, after) {
      const attachment = before ?? after;
      const disk = diskIn(attachment);
      const node = now.Node.get(attachment.spec.nodeName);
      if (!before) {
        tally.attaches++;
        noteUse(node, after);
        if ([...now.VolumeAttachment.values()].some((other) => diskIn(other) === disk))
          breach(5, `${disk} has two attachments`);
      } else if (!isDeleting(before) && isDeleting(after)) {
        tally.detaches++;
        if (listed(node).includes(disk)) breach(3, `${disk} was detached while listed`);
        if (letGo.has(attachment.metadata.uid)) return;
        tally.forced++;
        const [{ status, lastTransitionTime }] = node.status.conditions;
        const downMs = Date.parse(after?.metadata.deletionTimestamp) - Date.parse(lastTransitionTime);
        // A node may recover while the delete is on its way.
        const isJustBack = status === 'True' && downMs <= 2000;
        if (status === 'True' ? !isJustBack : downMs < forceAfterMs)
          breach(4, `${disk} was pulled from ${node.metadata.name}`);
      }
    },
    PersistentVolume(before, after) {
      if (!after) return;
      const { name } = after.metadata;
      volumes.set(name, after);
      const [was, is] = [before, after].map((volume) => volume?.spec.claimRef);
      if (was?.uid && is?.uid && was.uid !== is.uid) breach(1, `${name} went to a second claim`);
      const claim = now.PersistentVolumeClaim.get(was?.name);
      const letsGo = !is?.uid || after.status.phase === 'Released';
      if (letsGo && claim && claim.metadata.uid === was.uid && (claim.spec.volumeName ?? name) === name)
        breach(7, `${name} was released from a claim that exists`);
    },
    PersistentVolumeClaim(before, after) {
      if (after?.status.phase !== 'Bound' || before?.status.phase === 'Bound') return;
      tally.binds++;
      const owned = [...now.PersistentVolume.values()].filter(
        ({ spec, status }) => spec.claimRef?.uid === after.metadata.uid && status.phase === 'Bound',
      );
      if (owned.map(({ metadata }) => metadata.name).join() !== after.spec.volumeName)
        breach(1, `${after.metadata.name} is not bound to exactly its volume`);
    },
  };

  for (const { kind, type, object } of changes) {
    const { name } = object.metadata;
    if (type === 'SYNC') return { ...tally, breaches: [`the audit's watch of ${kind} has a gap`] };
    rules[kind](now[kind].get(name), type === 'DELETED' ? undefined : object);
    if (type === 'DELETED') now[kind].delete(name);
    else now[kind].set(name, object);
  }
  return tally;
}

/** Records every change from now on. The function that it returns judges them all. */
export async function startAudit(api, forceAfterMs) {
  const changes = [];
  for (const kind of KINDS)
    await api.watch(kind, (type, { metadata, spec, status }) =>
      changes.push({ kind, type, object: { metadata: { ...metadata, managedFields: undefined }, spec, status } }),
    );
  const versionOf = ({ object }) => Number(object.metadata.resourceVersion);
  return () =>
    judge(
      changes.sort((a, b) => versionOf(a) - versionOf(b)),
      forceAfterMs,
    );
}
