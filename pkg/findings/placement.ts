import type { DetailedNode, DetailedPod } from './details.ts';
import { memo } from './memo.ts';
import type { Index } from '../model/reader.ts';
import { matchesNodeSelector } from '../model/selector.ts';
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
export function untoleratedTaints({ tolerations }: DetailedPod, taints: readonly Taint[]): Taint[] {
  const isTolerated = (taint: Taint): boolean =>
    tolerations.some(
      ({ key, operator, value = '', effect }) =>
        (!effect || effect === taint.effect) &&
        (!key || key === taint.key) &&
        (operator === 'Exists' || value === (taint.value ?? '')),
    );
  return taints.filter((taint) => taint.effect !== 'PreferNoSchedule' && !isTolerated(taint));
}

const requirementsOf = ({ matchExpressions = [], matchFields = [] }: NodeSelector['nodeSelectorTerms'][number]) => [
  ...matchExpressions,
  ...matchFields,
];

const nodesByLabel: Index<DetailedNode> = ({ name, labels }) => [
  `metadata.name=${name}`,
  ...Object.entries(labels).map(([key, value]) => `${key}=${value}`),
];

/** A label value that this many nodes have is not worth looking up. */
const FEW_NODES = 16;

/** A short list that holds every node that the selector allows, as for a local volume. Undefined if there is none. */
function shortlist(view: ClusterSnapshot, { nodeSelectorTerms }: NodeSelector): DetailedNode[] | undefined {
  const nodes = new Set<DetailedNode>();
  for (const term of nodeSelectorTerms) {
    const few = requirementsOf(term)
      .filter(({ operator }) => operator === 'In')
      .map(({ key, values = [] }) =>
        values.flatMap((value) => view.nodes.by(nodesByLabel, `${key}=${value}`, FEW_NODES)),
      )
      .find(({ length }) => length < FEW_NODES);
    if (!few) return undefined;
    for (const node of few) nodes.add(node);
  }
  return [...nodes];
}

/** The nodes that all of these selectors allow. Equal selectors get the very same list, on which more can be memoized. */
export function nodesMatching(view: ClusterSnapshot, selectors: readonly NodeSelector[]): readonly DetailedNode[] {
  return memo(view, `nodes ${JSON.stringify(selectors)}`, () => {
    const candidates = selectors.map((selector) => shortlist(view, selector)).find(Boolean) ?? [...view.nodes.values()];
    return candidates.filter((node) => selectors.every((selector) => matchesNodeSelector(selector, node)));
  });
}

const termOf = (labels: Readonly<Record<string, string>>) =>
  Object.entries(labels).map(([key, value]) => ({ key, operator: 'In', values: [value] }));

/** Where the pod itself may be: on its node, or else where its selector and required affinity allow. */
export function placementOf({ nodeName, nodeSelector, nodeAffinity }: DetailedPod): NodeSelector[] {
  if (nodeName) return [{ nodeSelectorTerms: [{ matchFields: termOf({ 'metadata.name': nodeName }) }] }];
  const matchExpressions = termOf(nodeSelector);
  return [
    ...(matchExpressions.length ? [{ nodeSelectorTerms: [{ matchExpressions }] }] : []),
    ...(nodeAffinity ? [nodeAffinity] : []),
  ];
}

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

export const keysOf = (selector: NodeSelector): string[] => [
  ...new Set(
    statedTerms(selector)
      .flatMap(requirementsOf)
      .map(({ key }) => key),
  ),
];

function offerOf(nodes: readonly DetailedNode[], key: string): string {
  const valueOf = ({ name, labels }: DetailedNode): string => {
    if (key === 'metadata.name') return name;
    return Object.hasOwn(labels, key) ? String(labels[key]) : '<none>';
  };
  const values = [...new Set(nodes.map(valueOf))].sort();
  return `${key}=${values.slice(0, 3).join('|')}${values.length > 3 ? '|...' : ''}`;
}

/** If the selector allows none of the nodes of a placement: what it asks for, and what they have instead. */
export function affinityConflict(
  view: ClusterSnapshot,
  selector: NodeSelector | undefined,
  placement: readonly NodeSelector[],
): { asks: string; offered: string; keys: string[] } | undefined {
  if (!selector || nodesMatching(view, [selector, ...placement]).length) return undefined;
  const [keys, nodes] = [keysOf(selector), nodesMatching(view, placement)];
  const offers = keys.map((key) => memo(nodes, `offer ${key}`, () => offerOf(nodes, key)));
  return { asks: describeSelector(selector), offered: nodes.length ? offers.join(', ') : 'no node', keys };
}
