import type { ReplyOf } from '../../pkg/model/csi-messages.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import { csiDiskName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { sameList } from '../../pkg/model/meta.ts';
import { CONTROLLER_MANAGED } from '../../pkg/model/names.ts';
import type { Patch } from '../../pkg/model/patch.ts';
import { isJsonObject, parseJson, type WireNode } from '../../pkg/model/wire.ts';
import { attachRequired, NODE_IDS, volumesOfPod, type LocalNode, type NodeView, type Registrations } from './view.ts';

export type NodeInfo = ReplyOf<'NodeGetInfo'>;

export type NodeAction =
  | { readonly kind: 'report-in-use'; readonly node: LocalNode; readonly inUse: readonly string[] }
  | { readonly kind: 'ask-node-info' }
  | { readonly kind: 'describe-node'; readonly node: LocalNode; readonly metadata: Patch<WireNode>['metadata'] }
  | {
      readonly kind: 'register';
      readonly node: LocalNode;
      readonly csiNode: Registrations | undefined;
      readonly drivers: Registrations['drivers'];
    };

const noNode = ({ nodeName }: NodeView): Decision<never> => ({
  wait: { reason: 'NodeMissing', message: `Node ${nodeName} does not exist` },
});

/** `volumesInUse` lists what pods want and what may still be mounted. Entries of other drivers are left alone. */
export function decideInUse(view: NodeView): Decision<NodeAction> {
  const { driver, records } = view;
  const node = view.nodes.get(view.nodeName);
  if (!node) return noNode(view);
  const podVolumes = attachRequired(view) ? [...view.pods.values()].flatMap((pod) => volumesOfPod(view, pod)) : [];
  const handles = [
    ...podVolumes.map(({ spec }) => spec.csi.volumeHandle),
    ...[...records.volumes.values()].filter(({ attachable }) => attachable).map(({ handle }) => handle),
  ];
  const kept = [...node.inUse].filter((disk) => {
    const csi = parseCsiDisk(disk);
    return csi?.driver !== driver || records.damageOf(csi.handle).length + records.mountsOf(csi.handle).length > 0;
  });
  const inUse = [...new Set([...kept, ...handles.map((handle) => csiDiskName(driver, handle))])].sort();
  const same = sameList(inUse, [...node.inUse].sort()) && view.dropping.size === 0;
  return same ? SETTLED : { action: { kind: 'report-in-use', node, inUse } };
}

/** What a kubelet does for a new driver: the Node's annotations and topology labels, and then the CSINode. */
export function decideRegistration(
  view: NodeView,
  csiNode: Registrations | undefined,
  info: NodeInfo | undefined,
): Decision<NodeAction> {
  const node = view.nodes.get(view.nodeName);
  if (!node) return noNode(view);
  if (!info?.nodeId) return { action: { kind: 'ask-node-info' } };
  const labels = info.accessibleTopology?.segments ?? {};
  const clash = Object.keys(labels).find((key) => (node.labels[key] ?? labels[key]) !== labels[key]);
  if (clash) {
    const message = `the driver puts this node in ${clash}=${labels[clash] ?? ''}, and the Node's label says otherwise`;
    return { wait: { reason: 'TopologyConflict', message } };
  }
  const stored = parseJson(node.nodeIds);
  const ids = isJsonObject(stored) ? stored : {};
  const unlabelled = Object.keys(labels).some((key) => !(key in node.labels));
  if (node.managed !== view.managed || ids[view.driver] !== info.nodeId || unlabelled) {
    const annotations = {
      [CONTROLLER_MANAGED]: view.managed ? 'true' : null,
      [NODE_IDS]: JSON.stringify({ ...ids, [view.driver]: info.nodeId }),
    };
    return { action: { kind: 'describe-node', node, metadata: { annotations, labels } } };
  }
  const count = Math.min(Number(info.maxVolumesPerNode ?? 0), 2 ** 31 - 1);
  const allocatable = count > 0 ? { count } : undefined;
  const wanted = { name: view.driver, nodeID: info.nodeId, topologyKeys: Object.keys(labels).sort(), allocatable };
  const others = csiNode?.drivers.filter(({ name }) => name !== view.driver) ?? [];
  const present = csiNode?.drivers.find(({ name }) => name === view.driver);
  if (!present) return { action: { kind: 'register', node, csiNode, drivers: [...others, wanted] } };
  const same =
    present.nodeID === wanted.nodeID &&
    present.allocatable?.count === allocatable?.count &&
    sameList(present.topologyKeys?.toSorted() ?? [], wanted.topologyKeys);
  // An entry is immutable, so one that has changed is removed first.
  return same ? SETTLED : { action: { kind: 'register', node, csiNode, drivers: others } };
}
