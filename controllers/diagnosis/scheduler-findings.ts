import type { Claim } from '../../pkg/model/claim.ts';
import type { DetailedNode, DetailedPod } from '../../pkg/findings/details.ts';
import { aboutPod, refOf, someOf, type Advice, type Finding } from '../../pkg/findings/finding.ts';
import { attachmentsByNode, podsByClaim } from '../../pkg/model/indexes.ts';
import { OUT_OF_SERVICE } from '../../pkg/model/names.ts';
import {
  affinityConflict,
  describeSelector,
  namedNodes,
  placesOf,
  reachOf,
  untoleratedTaints,
} from '../../pkg/findings/placement.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { hasEnded } from '../../pkg/model/pod.ts';
import { ADMIN, checkNodePlugin, describe, OWNER, podsOnNode } from '../../pkg/findings/remedies.ts';
import { matchesLabelSelector, matchesNodeSelector } from '../../pkg/model/selector.ts';
import type { NodeSelector } from '../../pkg/model/wire.ts';
import { driverNotOnNode, driversOfPod, unfence } from './node-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** The scheduler counts nodes and names none, and its wording changes. These words only choose what to look for. */
const BLAMES_STORAGE = /volume|\bpvc|free storage|CSI driver|available disk|storage ?class/i;
export const BLAMES_CAPACITY = /free storage/;
const BLAMES_LIMIT = /volume count/;
const BLAMES_DRIVER = /CSI driver|persistent volumes to bind|volume.*node affinity/i;
/** A driver's node plugin removes such a taint once it has registered. */
const START_UP_TAINT = /csi.*\/(agent-)?not-ready$/;

/** A volume that the pod has, or a class from which it is to get one, that not every node can use. */
interface Constraint {
  readonly subject: string;
  readonly selector: NodeSelector;
}

const unboundClaims = (view: Snapshot, pod: DetailedPod): Claim[] =>
  pod.claims.flatMap((key) => view.claims.get(key) ?? []).filter(({ volumeName }) => !volumeName);

function constraintsOf(view: Snapshot, pod: DetailedPod): Constraint[] {
  const volumes = pod.claims.flatMap((key) => boundVolume(view, pod, key) ?? []);
  const classes = pod.nodeName
    ? []
    : unboundClaims(view, pod).flatMap(({ className }) => view.classes.get(className ?? '') ?? []);
  return [
    // Only the scheduler heeds zone labels, so they do not hold up a pod that has its node.
    ...volumes.map((each) => ({
      subject: `the node affinity of volume ${each.name}`,
      selector: pod.nodeName ? each.nodeAffinity : reachOf(each),
    })),
    ...classes
      .filter(({ waitsForConsumer }) => waitsForConsumer)
      .map((each) => ({ subject: `allowedTopologies of class ${each.name}`, selector: each.allowedTopologies })),
  ].flatMap(({ subject, selector }) => (selector ? { subject, selector } : []));
}

/** Why the pod has no node, or cannot use the one that it was given. */
export function schedulingFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  const constraints = constraintsOf(view, pod);
  const refusal = pod.nodeName ? undefined : pod.unschedulable;
  const places = constraints.length || refusal ? placesOf(view, pod) : undefined;
  const isJudged = places && !(pod.nodeName && places.length === 0);
  const conflicts = isJudged ? affinityFindings(view, pod, constraints, places) : [];
  if (!refusal) return conflicts;

  const nodes = (places ?? []).filter((node) =>
    constraints.every(({ selector }) => matchesNodeSelector(selector, node)),
  );
  const open = nodes.filter((node) => !closureOf(pod, node));
  const causes = [
    ...conflicts,
    ...claimHolders(view, pod),
    ...(open.length ? [] : closedNodes(pod, nodes, constraints.length > 0)),
    ...(BLAMES_DRIVER.test(refusal.message) ? unregisteredDrivers(view, pod, open) : []),
    ...(BLAMES_LIMIT.test(refusal.message) ? attachLimits(view, pod, open) : []),
    ...(BLAMES_CAPACITY.test(refusal.message) ? capacityShortfalls(view, pod, open) : []),
  ];
  const isStorage = causes.length > 0 || BLAMES_STORAGE.test(refusal.message);
  const advice = describe(OWNER, refOf('pod', pod), "Read the scheduler's reasons for each node");
  const message = `${isStorage ? '' : 'no volume is blamed; '}the scheduler says: ${refusal.message}`;
  return [...causes, aboutPod(pod, isStorage ? 'Unschedulable' : 'PodStuck', message, advice, refusal.since)];
}

function affinityFindings(
  view: Snapshot,
  pod: DetailedPod,
  constraints: Constraint[],
  places: DetailedNode[],
): Finding[] {
  const found = (message: string, keys: string[], advice: string): Finding =>
    aboutPod(pod, 'NodeAffinityConflict', message, {
      actor: OWNER,
      advice,
      remedy: ['get', 'nodes', '-L', keys.join()],
    });
  const where = pod.nodeName ? `the pod's node ${pod.nodeName} has` : 'the nodes that the pod may run on offer';
  const alone = constraints.flatMap(({ subject, selector }) => {
    const conflict = affinityConflict(selector, places);
    if (!conflict) return [];
    const message = `${subject} needs ${conflict.asks}, but ${where} ${conflict.offered}`;
    const named = namedNodes(selector);
    const isGone =
      !pod.nodeName &&
      named.length > 0 &&
      affinityConflict(selector, [...view.nodes.values()]) &&
      named.every((name) => view.nodes.lacks(name));
    return isGone
      ? found(
          `${message}. Node ${someOf(named)} no longer exists`,
          conflict.keys,
          'Bring the node back with its disk. If it is gone for good, so is the data: restore it into a new claim',
        )
      : found(message, conflict.keys, 'Let the pod run on a node that can reach the volume, or add such a node');
  });
  if (alone.length || constraints.length < 2) return alone;
  if (places.some((node) => constraints.every(({ selector }) => matchesNodeSelector(selector, node)))) return [];
  const needs = constraints.map(({ subject, selector }) => `${subject} needs ${describeSelector(selector)}`);
  const keys = new Set(constraints.flatMap(({ selector }) => affinityConflict(selector, [])?.keys ?? []));
  const advice =
    "Copy the data of one volume to where the other is. A class with WaitForFirstConsumer keeps a pod's new volumes together";
  return [found(`no node can reach all of the pod's volumes: ${needs.join('; ')}`, [...keys], advice)];
}

function claimHolders(view: Snapshot, pod: DetailedPod): Finding[] {
  const holds = (other: DetailedPod): boolean => other.uid !== pod.uid && other.nodeName !== '' && !hasEnded(other);
  return pod.claims.flatMap((key) => {
    const claim = view.claims.get(key);
    const holder = claim?.accessModes.includes('ReadWriteOncePod') && view.pods.by(podsByClaim, key).find(holds);
    if (!claim || !holder) return [];
    const state = holder.deletedAt === undefined ? '' : ', which is Terminating,';
    const message = `claim ${claim.name} is ReadWriteOncePod, and pod ${holder.name}${state} holds it on node ${holder.nodeName}`;
    const advice = describe(OWNER, refOf('pod', holder), 'Stop that pod, or give this one a claim of its own');
    return aboutPod(pod, 'ClaimHeldByPod', message, advice);
  });
}

/** Why the scheduler keeps the pod off this node, whatever its volumes. */
function closureOf(pod: DetailedPod, node: DetailedNode): (Advice & { state: string; isStorage?: true }) | undefined {
  const cordon = node.cordoned ? [{ key: 'node.kubernetes.io/unschedulable', effect: 'NoSchedule' }] : [];
  const keys = untoleratedTaints(pod, { ...node, taints: [...cordon, ...node.taints] }).map(({ key }) => key);
  const [first] = keys;
  if (first === undefined) return undefined;
  const self = refOf('node', node);
  if (!node.ready) return { state: 'is NotReady', ...describe(ADMIN, self, 'Bring the node back') };
  if (keys.includes(OUT_OF_SERVICE))
    return { state: 'is Ready and still has the out-of-service taint', isStorage: true, ...unfence(node.name) };
  const startUp = keys.find((key) => START_UP_TAINT.test(key));
  if (startUp) {
    const state = `has the start-up taint ${startUp}, which the driver's node plugin removes once it runs`;
    return { state, isStorage: true, ...checkNodePlugin(startUp.split('/')[0] ?? '', node.name) };
  }
  if (first === cordon[0]?.key)
    return {
      state: 'is cordoned',
      actor: ADMIN,
      advice: 'When its maintenance is over, uncordon the node',
      remedy: ['uncordon', node.name],
    };
  return {
    state: `has the taint ${first}`,
    ...describe(OWNER, self, 'Let the pod tolerate the taint, or have it removed'),
  };
}

function closedNodes(pod: DetailedPod, nodes: DetailedNode[], isTied: boolean): Finding[] {
  const closures = nodes
    .flatMap((node) => {
      const closure = closureOf(pod, node);
      return closure && (isTied || closure.isStorage) ? { node, ...closure } : [];
    })
    .sort((a, b) => Number(b.isStorage ?? 0) - Number(a.isStorage ?? 0));
  const [first] = closures;
  if (!first) return [];
  const { node, actor, advice, remedy } = first;
  const states = someOf(closures.map((each) => `node ${each.node.name} ${each.state}`));
  const message = `every node ${isTied ? "that can reach the pod's volumes" : 'that the pod may run on'} is closed to it: ${states}`;
  return [
    { ...aboutPod(pod, 'VolumeNodeUnavailable', message, { actor, advice, remedy }), cause: refOf('node', node) },
  ];
}

/** The drivers of the pod's volumes, and of those that it is to get. */
function driversNeeded(view: Snapshot, pod: DetailedPod): string[] {
  const provisioners = unboundClaims(view, pod)
    .flatMap(({ className }) => view.classes.get(className ?? '')?.provisioner ?? [])
    // A provisioner whose name has a slash is not a CSI driver, and registers on no node.
    .filter((name) => !name.includes('/'));
  return [...new Set([...driversOfPod(view, pod), ...provisioners])];
}

function unregisteredDrivers(view: Snapshot, pod: DetailedPod, nodes: DetailedNode[]): Finding[] {
  const [first] = nodes;
  if (!first || view.csiNodes.hidden) return [];
  const where = `any node that the pod could run on: ${someOf(nodes.map(({ name }) => name))}`;
  return driversNeeded(view, pod)
    .filter((driver) => !nodes.some(({ name }) => view.csiNodes.get(name)?.nodeIds.has(driver)))
    .map((driver) => driverNotOnNode(view, pod, driver, where, first.name));
}

function attachLimits(view: Snapshot, pod: DetailedPod, nodes: DetailedNode[]): Finding[] {
  return driversNeeded(view, pod).flatMap((driver) => {
    const limited = nodes
      .flatMap(({ name }) => {
        const limit = view.csiNodes.get(name)?.limits.get(driver);
        const attached = view.attachments.by(attachmentsByNode, name).filter((each) => each.driver === driver).length;
        return limit === undefined ? [] : { name, limit, attached };
      })
      .sort((a, b) => a.limit - a.attached - (b.limit - b.attached));
    const [fullest] = limited;
    if (!fullest) return [];
    const counts = limited.map(
      ({ name, limit, attached }) => `node ${name} allows ${limit} and has ${attached} attached`,
    );
    return aboutPod(
      pod,
      'AttachLimitReached',
      `the pod would exceed the attach limit of driver ${driver}: ${someOf(counts)}`,
      {
        actor: ADMIN,
        advice: 'Add a node, or move pods with volumes off one. Volumes of pods that have yet to start count too',
        remedy: podsOnNode(fullest.name),
      },
    );
  });
}

function capacityShortfalls(view: Snapshot, pod: DetailedPod, nodes: DetailedNode[]): Finding[] {
  if (view.capacities.hidden || nodes.length === 0) return [];
  return unboundClaims(view, pod).flatMap(({ name, className = '', request }) => {
    const provisioner = view.classes.get(className)?.provisioner ?? '';
    const [largest] = [...view.capacities.values()]
      .filter((each) => each.className === className)
      .filter(({ topology }) => topology && nodes.some(({ labels }) => matchesLabelSelector(topology, labels)))
      .sort((a, b) => Number(b.room.nanos - a.room.nanos));
    if (largest && largest.room.nanos >= request.nanos) return [];
    const offer = largest ? `has room for at most ${largest.room.text}` : 'has no CSIStorageCapacity';
    const message = `claim ${name} asks for ${request.text}, but the storage capacity of class ${className} is short: it ${offer} on the nodes that the pod could run on`;
    return aboutPod(pod, 'NoStorageCapacity', message, {
      actor: `the administrator of ${provisioner}`,
      advice: largest
        ? 'Add or free storage, or create the claim again with a smaller request'
        : "Check that the driver's provisioner runs, and publishes capacity for this class",
      remedy: ['get', 'csistoragecapacities', '-A'],
    });
  });
}
