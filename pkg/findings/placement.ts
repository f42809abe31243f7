import type { DetailedNode, DetailedPod } from './details.ts';
import { matchesLabelSelector, matchesNodeSelector } from '../model/selector.ts';
import type { ClusterSnapshot } from './snapshot.ts';
import type { Volume } from '../model/volume.ts';
import type { NodeSelector, Taint } from '../model/wire.ts';

const ZONE_LABELS = ['topology.kubernetes.io', 'failure-domain.beta.kubernetes.io'].flatMap((prefix) => [
  `${prefix}/zone`,
  `${prefix}/region`,
]);

/** Where a volume can be used: its node affinity, or else the zone labels that the scheduler honours on older volumes. */
export function reachOf({ nodeAffinity, labels }: Volume): NodeSelector | undefined {
  if (nodeAffinity) return nodeAffinity;
  const matchExpressions = ZONE_LABELS.flatMap((key) => {
    const values = labels[key]?.split('__');
    return values ? { key: key.replace('failure-domain.beta', 'topology'), operator: 'In', values } : [];
  });
  // A node that has no zone at all may use any volume.
  const zoneless = { matchExpressions: ZONE_LABELS.map((key) => ({ key, operator: 'DoesNotExist' })) };
  return matchExpressions.length ? { nodeSelectorTerms: [{ matchExpressions }, zoneless] } : undefined;
}

/** The taints that keep the scheduler from putting the pod on the node. */
export function untoleratedTaints({ tolerations }: DetailedPod, { taints }: DetailedNode): Taint[] {
  const isTolerated = (taint: Taint): boolean =>
    tolerations.some(
      ({ key, operator, value = '', effect }) =>
        (!effect || effect === taint.effect) &&
        (!key || key === taint.key) &&
        (operator === 'Exists' || value === (taint.value ?? '')),
    );
  return taints.filter((taint) => taint.effect !== 'PreferNoSchedule' && !isTolerated(taint));
}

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

const isZoneless = (term: NodeSelector['nodeSelectorTerms'][number]): boolean =>
  ZONE_LABELS.every((label) => requirementsOf(term).some(({ key, values }) => key === label && !values));

const statedTerms = ({ nodeSelectorTerms }: NodeSelector) => nodeSelectorTerms.filter((term) => !isZoneless(term));

/** The nodes that a selector names outright, as that of a local volume does. */
export const namedNodes = (selector: NodeSelector): string[] =>
  selector.nodeSelectorTerms
    .flatMap(requirementsOf)
    .filter(({ key, operator }) => operator === 'In' && /^metadata\.name$|\/(hostname|node|nodename)$/.test(key))
    .flatMap(({ values = [] }) => values);

export function describeSelector(selector: NodeSelector): string {
  return statedTerms(selector)
    .map((term) =>
      requirementsOf(term)
        .map(({ key, operator, values }) => `${key} ${operator}${values ? ` (${values.join()})` : ''}`)
        .join(' and '),
    )
    .join(' or ');
}

/** If the selector allows none of these nodes: what it asks for, and what they have instead. */
export function affinityConflict(
  nodeAffinity: NodeSelector | undefined,
  nodes: readonly DetailedNode[],
): { asks: string; offered: string; keys: string[] } | undefined {
  if (!nodeAffinity || nodes.some((node) => matchesNodeSelector(nodeAffinity, node))) return undefined;
  const keys = [
    ...new Set(
      statedTerms(nodeAffinity)
        .flatMap(requirementsOf)
        .map(({ key }) => key),
    ),
  ];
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
