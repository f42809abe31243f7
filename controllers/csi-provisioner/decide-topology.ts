import type { CreateRequest } from '../../pkg/model/csi-messages.ts';
import type { CsiNode } from '../../pkg/model/csi-objects.ts';
import { compareText } from '../../pkg/model/meta.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import { Obstacle, type AllowedTopology, type Places, type ProvisionerView } from './view.ts';

export const topologyKeysOf = (node: CsiNode | undefined, driver: string): readonly string[] =>
  node?.topologyKeys.get(driver) ?? [];

/** A node's values for these labels, if it has them all. */
export function segmentOf(labels: StringMap, keys: readonly string[]): StringMap | undefined {
  if (!keys.length || !keys.every((key) => Object.hasOwn(labels, key))) return undefined;
  return Object.fromEntries(keys.map((key) => [key, labels[key] ?? '']));
}

/** Sorts as the pairs of key and value do, since a space comes before every character of a label. */
export const segmentId = (segment: StringMap): string =>
  Object.keys(segment)
    .sort()
    .map((key) => `${key} ${segment[key] ?? ''}`)
    .join(' ');

export const isWithin = (segment: StringMap, labels: StringMap): boolean =>
  Object.entries(segment).every(([key, value]) => labels[key] === value);

/** In external-provisioner's order, so that a StatefulSet's claims go on to the zones that it would have chosen. */
function sorted(segments: readonly StringMap[]): StringMap[] {
  const size = (segment: StringMap): number => Object.keys(segment).length;
  return [...new Map(segments.map((segment) => [segmentId(segment), segment]))]
    .sort(([idA, a], [idB, b]) => size(a) - size(b) || compareText(idA, idB))
    .map(([, segment]) => segment);
}

/** The keys that most nodes register. One kubelet, or the first node of an upgrade, does not set them for all. */
function usualKeys(csiNodes: Places['csiNodes'], driver: string): readonly string[] {
  const counts = new Map<string, number>();
  for (const node of csiNodes.values()) {
    const keys = topologyKeysOf(node, driver).join();
    if (keys) counts.set(keys, (counts.get(keys) ?? 0) + 1);
  }
  const [first] = [...counts].sort(([keysA, a], [keysB, b]) => b - a || compareText(keysA, keysB));
  return first?.[0].split(',') ?? [];
}

/** Remembers the segments, which take a pass over all nodes. Call `forget` when a node's labels or keys change. */
export function placesOf(driver: string, nodes: Places['nodes'], csiNodes: Places['csiNodes']) {
  const known = new Map<string | undefined, readonly StringMap[]>();
  function segments(keys?: readonly string[]): readonly StringMap[] {
    let found = known.get(keys?.join());
    if (!found) {
      const wanted = keys ?? usualKeys(csiNodes, driver);
      found = sorted([...nodes.values()].flatMap<StringMap>(({ labels }) => segmentOf(labels, wanted) ?? []));
      known.set(keys?.join(), found);
    }
    return found;
  }
  return { nodes, csiNodes, segments, forget: () => known.clear() };
}

function combinations(allowed: AllowedTopology): StringMap[] {
  let found: StringMap[] = [{}];
  for (const [key, values] of Object.entries(allowed))
    found = found.flatMap((segment) => values.map((value) => ({ ...segment, [key]: value })));
  return Object.keys(allowed).length ? found : [];
}

/** Spreads a StatefulSet's members over the segments, and keeps the claims of one member together. */
function spreadOf(claimName: string): number {
  const [, stem, digits] = /^(.*)-(\d+)$/.exec(claimName) ?? [];
  const hasOrdinal = stem !== undefined && Number(digits) < 2 ** 32;
  // 32-bit FNV-1.
  let hash = 0x811c9dc5;
  for (const character of hasOrdinal ? stem.slice(stem.lastIndexOf('-') + 1) : claimName)
    hash = Math.imul(hash, 0x01000193) ^ character.charCodeAt(0);
  return (hash + (hasOrdinal ? Number(digits) : 0)) >>> 0;
}

function selectedSegment({ nodes, csiNodes }: Places, driver: string, node: string): StringMap {
  const keys = topologyKeysOf(csiNodes.get(node), driver);
  if (!keys.length) throw new Obstacle(`CSINode ${node} has no topology keys for ${driver}`);
  const segment = segmentOf(nodes.get(node)?.labels ?? {}, keys);
  if (!segment) throw new Obstacle(`node ${node} lacks one of the labels ${keys.join(', ')}`);
  return segment;
}

/** Where the disk may be, and where it should be. `node` is empty for immediate binding. */
export function requirementOf(
  { places, driver, settings }: ProvisionerView,
  claimName: string,
  node: string,
  allowedTopologies: readonly AllowedTopology[],
): CreateRequest['accessibilityRequirements'] {
  if (!places || !(node || allowedTopologies.length || settings.immediateTopology)) return undefined;
  const selected = node ? selectedSegment(places, driver, node) : undefined;
  let all = allowedTopologies.length
    ? sorted(allowedTopologies.flatMap(combinations))
    : places.segments(selected && Object.keys(selected));
  if (!all.length) throw new Obstacle(`no node has registered a topology for ${driver}`);
  let first = selected ? all.findIndex((segment) => isWithin(segment, selected)) : spreadOf(claimName) % all.length;
  if (first < 0) throw new Obstacle(`node ${node} is not in the allowedTopologies of the class`);
  if (selected && settings.strictTopology) [all, first] = [[selected], 0];
  const requisite = all.map((segments) => ({ segments }));
  return { requisite, preferred: [...requisite.slice(first), ...requisite.slice(0, first)] };
}
