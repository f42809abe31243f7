import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { DetailedPod } from '../../pkg/findings/details.ts';
import { isInTreeAttachable, type DiskName } from '../../pkg/model/disk.ts';
import { refOf, type Ref, type RefKind } from '../../pkg/findings/finding.ts';
import { attachmentsByNode, attachmentsByVolume, podsByClaim, podsByNode } from '../../pkg/model/indexes.ts';
import { compareText, keyOf, splitKey, type Meta } from '../../pkg/model/meta.ts';
import type { Owner } from '../../pkg/findings/owners.ts';
import { hasVolumeOfInterest } from '../../pkg/model/pod.ts';
import { attachmentsInSnapshot } from '../attach-detach/explain-holders.ts';
import { inTreeAttachablesOf } from '../attach-detach/in-tree/view.ts';
import { isPodOf } from './owner-findings.ts';
import type { Snapshot, Table } from './snapshot.ts';
import type { Target } from './target.ts';

/** One object of the chain, and those that it leads to. */
export interface Link extends Ref {
  readonly state: string;
  readonly children: readonly Link[];
}

type Facts = readonly (string | false | undefined)[];

const byName = (a: Meta, b: Meta): number => compareText(keyOf(a), keyOf(b));
const terminating = ({ deletedAt }: { deletedAt: number | undefined }) => deletedAt !== undefined && 'Terminating';

function link<T extends Meta>(
  kind: RefKind,
  table: Table<T>,
  key: string,
  facts: (item: T) => Facts,
  children: (item: T) => readonly Link[] = () => [],
): Link {
  const item = table.get(key);
  const absence = table.lacks(key) ? 'not found' : 'not visible';
  const state = item ? facts(item).filter(Boolean).join(', ') : absence;
  return { ...refOf(kind, splitKey(key)), state, children: item ? children(item) : [] };
}

const nodeLink = (view: Snapshot, name: string, children?: () => Link[]): Link =>
  link(
    'node',
    view.nodes,
    name,
    (node) => [node.ready ? 'Ready' : 'NotReady', node.fenced && 'out of service'],
    children,
  );

function attachmentLink(view: Snapshot, { name }: Attachment): Link {
  const stateOf = ({ deletedAt, attached, attachError, detachError }: Attachment): Facts => {
    if (deletedAt !== undefined) return [detachError === undefined ? 'detaching' : 'detach failed'];
    if (attached) return ['attached'];
    return [attachError === undefined ? 'attaching' : 'attach failed'];
  };
  return link('volumeattachment', view.attachments, name, stateOf, ({ nodeName }) => [nodeLink(view, nodeName)]);
}

function diskLinks(view: Snapshot, disk: DiskName | undefined, volumeName = ''): Link[] {
  if (disk && isInTreeAttachable(disk))
    return view.nodes.by(inTreeAttachablesOf, disk).map(({ name }) => nodeLink(view, name));
  const all = new Set([
    ...(disk ? attachmentsInSnapshot(view, disk) : []),
    ...view.attachments.by(attachmentsByVolume, volumeName),
  ]);
  return [...all].sort((a, b) => compareText(a.nodeName, b.nodeName)).map((each) => attachmentLink(view, each));
}

const volumeLink = (view: Snapshot, name: string): Link =>
  link(
    'pv',
    view.volumes,
    name,
    (pv) => [terminating(pv), pv.phase, pv.capacity.text, pv.source.driver ?? pv.source.type, pv.reclaimPolicy],
    ({ disk }) => diskLinks(view, disk, name),
  );

/** What the claim has. Its request is shown only while it has less. */
function sizeOf({ capacity, request }: Claim): string {
  if (!capacity) return `asks for ${request.text}`;
  return request.nanos > capacity.nanos ? `${capacity.text}, asks for ${request.text}` : capacity.text;
}

const claimLink = (view: Snapshot, key: string, volumeName?: string): Link =>
  link(
    'pvc',
    view.claims,
    key,
    (pvc) => [
      terminating(pvc),
      pvc.phase,
      sizeOf(pvc),
      pvc.accessModes.join('+'),
      pvc.className && `class ${pvc.className}`,
    ],
    (pvc) => [volumeName ?? pvc.volumeName].filter(Boolean).map((name) => volumeLink(view, name)),
  );

const podLink = (view: Snapshot, pod: DetailedPod, children: readonly Link[]): Link => ({
  ...refOf('pod', pod),
  state: `${terminating(pod) || pod.phase}, ${pod.nodeName ? `on node ${pod.nodeName}` : 'not scheduled'}`,
  children,
});

const wholePod = (view: Snapshot, pod: DetailedPod): Link =>
  hasVolumeOfInterest(pod)
    ? podLink(view, pod, [
        ...pod.claims.map((key) => claimLink(view, key)),
        ...pod.inline.flatMap(({ disk }) => diskLinks(view, disk)),
      ])
    : { ...refOf('pod', pod), state: 'uses no persistent volume', children: [] };

const wholePods = (view: Snapshot, pods: readonly DetailedPod[]): Link[] =>
  pods.toSorted(byName).map((pod) => wholePod(view, pod));

function namespaceLink(view: Snapshot, name: string): Link {
  const pods = [...view.pods.values()].filter((pod) => pod.namespace === name && hasVolumeOfInterest(pod));
  const claims = [...view.claims.values()].filter(({ namespace }) => namespace === name);
  const unused = claims
    .toSorted(byName)
    .map(keyOf)
    .filter((key) => view.pods.by(podsByClaim, key).length === 0);
  const children = [...wholePods(view, pods), ...unused.map((key) => claimLink(view, key))];
  return { kind: 'namespace', name, state: `${claims.length} claim${claims.length === 1 ? '' : 's'}`, children };
}

/** The claim's pods, the last of which carries the rest of the chain. */
function fromUsers(view: Snapshot, key: string, volumeName?: string): Link[] {
  const claim = claimLink(view, key, volumeName);
  const pods = view.pods.by(podsByClaim, key).toSorted(byName);
  return pods.length ? pods.map((pod) => podLink(view, pod, pod === pods.at(-1) ? [claim] : [])) : [claim];
}

/** The trees pod → claim → volume → attachment → node that pass through the target. */
export function chainOf(view: Snapshot, target: Target): Link[] {
  const key = keyOf(target);
  switch (target.kind) {
    case 'pod':
      return wholePods(view, [view.pods.get(key) ?? []].flat());
    case 'statefulset':
    case 'deployment':
    case 'job': {
      const podsOf = (owner: Owner) =>
        wholePods(
          view,
          [...view.pods.values()].filter((pod) => isPodOf(owner, pod)),
        );
      return [
        link(
          target.kind,
          view.owners[target.kind],
          key,
          ({ ready, wanted }) => [`${ready} of ${wanted} pods ready`],
          podsOf,
        ),
      ];
    }
    case 'namespace':
      return [namespaceLink(view, key)];
    case 'pvc':
      return fromUsers(view, key);
    case 'pv': {
      const claimRef = view.volumes.get(key)?.claimRef;
      const claim = claimRef && view.claims.get(keyOf(claimRef));
      return claim && claim.uid === claimRef.uid ? fromUsers(view, keyOf(claim), key) : [volumeLink(view, key)];
    }
    case 'node': {
      const pods = wholePods(view, view.pods.by(podsByNode, key).filter(hasVolumeOfInterest));
      const names = (links: readonly Link[]): string[] => links.flatMap((each) => [each.name, ...names(each.children)]);
      const shown = new Set(names(pods));
      const unused = view.attachments.by(attachmentsByNode, key).filter(({ name }) => !shown.has(name));
      return [nodeLink(view, key, () => [...pods, ...unused.sort(byName).map((each) => attachmentLink(view, each))])];
    }
  }
}
