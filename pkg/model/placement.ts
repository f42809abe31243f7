import type { DetailedNode, DetailedPod } from './details.ts';
import { matchesLabelSelector, matchesNodeSelector } from './selector.ts';
import type { ClusterSnapshot } from './snapshot.ts';
import type { Volume } from './volume.ts';
import type { NodeSelector } from './wire.ts';

/** The pod's node, or else those that its selector and required affinity allow. Undefined if nodes are hidden. */
export function placesOf(view: ClusterSnapshot, pod: DetailedPod): DetailedNode[] | undefined {
  if (view.nodes.hidden) return undefined;
  if (pod.nodeName) return [view.nodes.get(pod.nodeName) ?? []].flat();
  return [...view.nodes.values()].filter(
    (node) =>
      matchesLabelSelector({ matchLabels: pod.nodeSelector }, node.labels) &&
      (!pod.nodeAffinity || matchesNodeSelector(pod.nodeAffinity, node)),
  );
}

const requirementsOf = ({ matchExpressions = [], matchFields = [] }: NodeSelector['nodeSelectorTerms'][number]) => [
  ...matchExpressions,
  ...matchFields,
];

function describeSelector({ nodeSelectorTerms }: NodeSelector): string {
  return nodeSelectorTerms
    .map((term) =>
      requirementsOf(term)
        .map(({ key, operator, values }) => `${key} ${operator}${values ? ` (${values.join()})` : ''}`)
        .join(' and '),
    )
    .join(' or ');
}

/** If the volume can be reached from none of these nodes: what it asks for, and what they have instead. */
export function affinityConflict(
  { nodeAffinity }: Volume,
  nodes: readonly DetailedNode[],
): { asks: string; offered: string; keys: string[] } | undefined {
  if (!nodeAffinity || nodes.some((node) => matchesNodeSelector(nodeAffinity, node))) return undefined;
  const keys = [...new Set(nodeAffinity.nodeSelectorTerms.flatMap(requirementsOf).map(({ key }) => key))];
  const offers = keys.map((key) => {
    const valueOf = ({ name, labels }: DetailedNode): string => {
      if (key === 'metadata.name') return name;
      return Object.hasOwn(labels, key) ? String(labels[key]) : '<none>';
    };
    const values = [...new Set(nodes.map(valueOf))].sort();
    return `${key}=${values.slice(0, 3).join('|')}${values.length > 3 ? '|...' : ''}`;
  });
  return { asks: describeSelector(nodeAffinity), offered: nodes.length ? offers.join(', ') : 'no node', keys };
}
