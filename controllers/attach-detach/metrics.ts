import { CSI_PLUGIN, pluginOfDisk } from '../../pkg/model/disk.ts';
import { attachmentsByNode, podsByNode } from '../../pkg/model/indexes.ts';
import { internText } from '../../pkg/model/intern.ts';
import type { Sample } from '../../pkg/observability/metrics.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { needsAttach, volumesOfPod } from './desired-state.ts';
import { inTreeAttachablesOf } from './in-tree/view.ts';
import { splitVolumeOnNodeKey, type AttachView } from './view.ts';

interface Counts {
  inUse: number;
  desired: number;
  actual: number;
}

function countNode(view: AttachView, name: string): Map<string, Counts> {
  const byPlugin = new Map<string, Counts>();
  const add = (plugin: string, field: keyof Counts): void => {
    const counts = byPlugin.get(plugin) ?? { inUse: 0, desired: 0, actual: 0 };
    counts[field]++;
    byPlugin.set(internText(plugin), counts);
  };
  const node = view.nodes.get(name);
  const podVolumes = view.pods.by(podsByNode, name).flatMap((pod) => volumesOfPod(view, pod));
  // Despite the gauge's name, upstream counts the volumes of a driver that needs no attach too.
  for (const { disk } of podVolumes) add(pluginOfDisk(disk), 'inUse');
  const wanted = podVolumes.filter(({ pod, disk }) => node?.managed && !pod.terminated && needsAttach(view, disk));
  for (const disk of new Set(wanted.map((podVolume) => podVolume.disk))) add(pluginOfDisk(disk), 'desired');
  for (const { driver } of view.attachments.by(attachmentsByNode, name)) add(`${CSI_PLUGIN}:${driver}`, 'actual');
  for (const disk of node ? inTreeAttachablesOf(node) : []) add(pluginOfDisk(disk), 'actual');
  return byPlugin;
}

/** Such a pod shows Running for minutes, and nothing waits until it is evicted, so no waiting gauge shows it. */
function* podsOnNotReadyNodes({ nodes, pods }: AttachView): Iterable<Sample> {
  // Always one series, so that a healthy cluster can be told from a scrape that fails.
  yield [{ node: '' }, 0];
  for (const { name, ready } of nodes.values()) {
    const count = ready ? 0 : pods.by(podsByNode, name).filter((pod) => !pod.terminated).length;
    if (count) yield [{ node: name }, count];
  }
}

/** Upstream's volume counts, and the pods of dead nodes. Returns how to mark a node as changed: a scrape counts only those again. */
export function volumeGauges({ metrics, signal }: Context, view: AttachView): (node: string) => void {
  const byNode = new Map<string, Map<string, Counts>>();
  const changed = new Set(Array.from(view.nodes.values(), ({ name }) => name));
  function* rows(): Iterable<[node: string, plugin: string, Counts]> {
    for (const node of changed) {
      const counts = countNode(view, node);
      if (counts.size) byNode.set(node, counts);
      else byNode.delete(node);
    }
    changed.clear();
    for (const [node, byPlugin] of byNode) for (const [plugin, counts] of byPlugin) yield [node, plugin, counts];
  }
  function* inUse(): Iterable<Sample> {
    for (const [node, plugin, counts] of rows())
      if (counts.inUse) yield [{ node, volume_plugin: plugin }, counts.inUse];
  }
  function* totals(): Iterable<Sample> {
    for (const [, plugin, counts] of rows()) {
      for (const state of ['desired', 'actual'] as const)
        if (counts[state]) yield [{ plugin_name: plugin, state: `${state}_state_of_world` }, counts[state]];
    }
  }
  metrics.gauge(
    'storage_count_attachable_volumes_in_use',
    'Attachable volumes of the pods on each node.',
    ['node', 'volume_plugin'],
    inUse,
    signal,
  );
  metrics.gauge(
    'attachdetach_controller_total_volumes',
    'Attachments that are wanted, and that exist.',
    ['plugin_name', 'state'],
    totals,
    signal,
  );
  metrics.gauge(
    'volume_controllers_pods_on_not_ready_nodes',
    'Pods with persistent volumes on each node that is NotReady.',
    ['node'],
    () => podsOnNotReadyNodes(view),
    signal,
  );
  return (node) => changed.add(node);
}

/** Gauges of what keeps volumes on dead nodes. Returns the set to fill with the keys that wait for a fence. */
export function fenceGauges({ metrics, signal }: Context, view: AttachView): Set<string> {
  const awaitingFence = new Set<string>();
  metrics.gauge(
    'volume_controllers_awaiting_fence',
    'Unwanted volumes that no timeout will take from each NotReady or deleted node.',
    ['node'],
    () => [
      [{ node: '' }, 0],
      ...Array.from(awaitingFence, (key): Sample => [{ node: splitVolumeOnNodeKey(key).node }, 1]),
    ],
    signal,
  );
  metrics.gauge(
    'volume_controllers_brake_engaged',
    '1 while so many nodes are NotReady that no timeout forces a detach or starts a failover.',
    [],
    () => [[{}, view.brake?.engaged ? 1 : 0]],
    signal,
  );
  return awaitingFence;
}
