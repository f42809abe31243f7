import { keyOf } from '../model/meta.ts';
import { hasEnded, type Pod } from '../model/pod.ts';
import { boundVolume } from '../model/pod-claims.ts';
import type { DetailedPod } from './details.ts';
import { refOf, someOf, type Step } from './finding.ts';
import type { Owner } from './owners.ts';
import { mergePatch, on, retain, waitUntilGone } from './remedies.ts';
import type { ClusterSnapshot } from './snapshot.ts';

/** `replace` wants a new pod at once. `keep-stopped` wants none until the plan's `resume` is run. */
export type StopIntent = 'replace' | 'keep-stopped';

export interface StopPlan {
  /** Sentences for the advice: how the pods are stopped, and what else that does. */
  readonly how: string;
  readonly stop: readonly Step[];
  readonly resume: readonly Step[];
}

interface Part {
  readonly how: string;
  readonly stop: readonly (readonly string[] | Step)[];
  readonly resume?: readonly (readonly string[])[];
}

/**
 * Every advice to stop, restart or delete a pod comes from here. What a deletion does depends on the pod's owner, and
 * some ways of stopping a pod delete its data.
 */
export function stopPods(view: ClusterSnapshot, given: readonly Pod[], intent: StopIntent): StopPlan {
  const pods = given.flatMap((pod) => view.pods.get(keyOf(pod)) ?? []);
  const groups = new Map<string, DetailedPod[]>();
  for (const pod of pods) {
    const id = intent === 'replace' || hasEnded(pod) || !pod.owner ? keyOf(pod) : JSON.stringify(ownerRefOf(pod));
    groups.set(id, groups.get(id) ?? []);
    groups.get(id)?.push(pod);
  }
  const parts = [
    ...keepDoomedData(view, pods),
    ...[...groups.values()].map((group) => partFor(view, group as Group, intent)),
  ];
  const waits = intent === 'keep-stopped' ? pods.map((pod) => waitUntilGone(refOf('pod', pod))) : [];
  const stepOf = (step: readonly string[] | Step): Step => ('args' in step ? step : { args: step });
  return {
    how: [...new Set(parts.map(({ how }) => how))].slice(0, 4).join('. '),
    stop: [...parts.flatMap(({ stop }) => stop), ...waits].map(stepOf),
    resume: parts.flatMap(({ resume = [] }) => resume).map(stepOf),
  };
}

/** Pods of one owner. */
type Group = [DetailedPod, ...DetailedPod[]];

const ownerRefOf = ({ owner, rollout, namespace }: DetailedPod) =>
  rollout
    ? { kind: 'deployment', name: rollout.deployment, namespace }
    : { kind: owner?.kind.toLowerCase() ?? '', name: owner?.name ?? '', namespace };

/** The StatefulSet, Deployment or Job to read for a pod. */
export function ownerKeyOf(pod: DetailedPod): { kind: keyof ClusterSnapshot['owners']; key: string } | undefined {
  const ref = ownerRefOf(pod);
  const kind = (['statefulset', 'deployment', 'job'] as const).find((each) => each === ref.kind);
  return kind && pod.owner?.isBuiltIn ? { kind, key: keyOf(ref) } : undefined;
}

/** An ephemeral claim goes with its pod, and a deleted one with its last pod. */
function keepDoomedData(view: ClusterSnapshot, pods: readonly DetailedPod[]): Part[] {
  const doomed = new Map<string, Part>();
  for (const pod of pods)
    for (const key of pod.claims) {
      const claim = view.claims.get(key);
      const policy = boundVolume(view, pod, key)?.reclaimPolicy;
      if (!claim?.volumeName || policy === 'Retain') continue;
      if (pod.ephemeralClaims.includes(key))
        doomed.set(key, { how: `The data of ephemeral claim ${claim.name} is deleted with the pod`, stop: [] });
      else if (claim.deletedAt !== undefined)
        doomed.set(key, {
          how: `Claim ${claim.name} is being deleted and goes with its last pod, so its volume is retained first`,
          stop: [retain(claim.volumeName)],
        });
    }
  return [...doomed.values()];
}

const remove = (pod: DetailedPod): string[] => on('delete', refOf('pod', pod), '--wait=false');

function partFor(view: ClusterSnapshot, pods: Group, intent: StopIntent): Part {
  const [pod] = pods;
  if (hasEnded(pod)) return { how: `Pod ${pod.name} has finished, and is deleted`, stop: [remove(pod)] };
  if (!pod.owner) return barePod(pod, intent);
  if (pod.owner.kind === 'Node')
    return {
      how: `Pod ${pod.name} is a static pod, and stops only when its manifest is taken off node ${pod.nodeName}`,
      stop: [on('describe', refOf('pod', pod))],
    };
  const title = pod.rollout ? `Deployment ${pod.rollout.deployment}` : `${pod.owner.kind} ${pod.owner.name}`;
  const known = ownerKeyOf(pod);
  if (intent === 'replace') {
    const cost = known?.kind === 'job' ? ', and may count this one as a failure' : '';
    return { how: `${title} makes a new pod when ${pod.name} is deleted${cost}`, stop: [remove(pod)] };
  }
  if (!known)
    return {
      how: `${title} would replace a deleted pod at once, so stop ${someOf(pods.map(({ name }) => name))} through that ${pod.owner.kind}; the steps only wait for that`,
      stop: [],
    };
  const owner = view.owners[known.kind].get(known.key);
  const part = { statefulset: scaleSet, deployment: scaleDeployment, job: suspendJob }[known.kind](pods, title, owner);
  if (!owner?.managedBy) return part;
  return { ...part, how: `${part.how}. ${owner.managedBy} manages it and may undo that, so pause its operator first` };
}

/** Nothing makes such a pod again, so its spec must outlive it. */
function barePod(pod: DetailedPod, intent: StopIntent): Part {
  const file = `pod-${pod.name}.json`;
  const metadata = { deletionTimestamp: null, deletionGracePeriodSeconds: null };
  const patch = { metadata, spec: { nodeName: null, ephemeralContainers: null } };
  const save = { args: mergePatch(refOf('pod', pod), patch, '--dry-run=client', '-o', 'json'), saveAs: file };
  const how = `Pod ${pod.name} has no owner to make it again, so it is saved to ${file} before it is deleted`;
  const create = ['create', '-f', file];
  return intent === 'replace'
    ? { how, stop: [save, remove(pod), waitUntilGone(refOf('pod', pod)), create] }
    : { how, stop: [save, remove(pod)], resume: [create] };
}

const scale = (pod: DetailedPod, replicas: number): string[] => on('scale', ownerRefOf(pod), `--replicas=${replicas}`);

/** The replicas to go back to are known only if the owner could be read. */
const scaleBack = (pod: DetailedPod, owner: Owner | undefined): string[][] => (owner ? [scale(pod, owner.wanted)] : []);

const scaleDeployment = ([pod]: Group, title: string, owner: Owner | undefined): Part => ({
  how: `${title} is scaled to 0${owner ? '' : '; note its replicas first, to scale it back'}`,
  stop: [scale(pod, 0)],
  resume: scaleBack(pod, owner),
});

function scaleSet(pods: Group, title: string, owner: Owner | undefined): Part {
  const [pod] = pods;
  const ordinals = pods.map(({ name }) => Number(/-(\d+)$/.exec(name)?.[1] ?? 0) - (owner?.firstOrdinal ?? 0));
  const replicas = owner ? Math.max(0, Math.min(owner.wanted, ...ordinals)) : 0;
  const others = owner && owner.wanted - replicas > pods.length ? ', which stops its later pods too' : '';
  const scaled = `${title} is scaled to ${replicas}${owner ? others : '; note its replicas first, to scale it back'}`;
  const resume = scaleBack(pod, owner);
  if (owner && !owner.deletesScaledClaims) return { how: scaled, stop: [scale(pod, replicas)], resume };
  // The policy is not set back: the controller may see that before it sees that the pods are wanted again.
  const keep = mergePatch(ownerRefOf(pod), {
    spec: { persistentVolumeClaimRetentionPolicy: { whenScaled: 'Retain' } },
  });
  return {
    how: `${title} ${owner ? 'has' : 'may have'} whenScaled: Delete, under which scaling down deletes the claims and their data, so that is set to Retain first; set it back only when all pods run again. ${scaled}`,
    stop: [keep, scale(pod, replicas)],
    resume,
  };
}

const suspendJob = ([pod]: Group, title: string): Part => ({
  how: `${title} is suspended, and its pods start over when it is resumed`,
  stop: [mergePatch(ownerRefOf(pod), { spec: { suspend: true } })],
  resume: [mergePatch(ownerRefOf(pod), { spec: { suspend: false } })],
});
