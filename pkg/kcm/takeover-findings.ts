import { CLUSTER, type Finding } from '../findings/finding.ts';
import { ADMIN } from '../findings/remedies.ts';
import type { Client } from '../kube/client.ts';
import { isForbidden, isNotFound } from '../kube/errors.ts';
import { formatTime } from '../model/meta.ts';
import { LEASES, type Resource } from '../model/resources.ts';
import type { WireLease, WireObject } from '../model/wire.ts';
import { POLICY_BINDINGS, unlessForbidden } from './evidence.ts';
import { claimedUntil, needsRestart, shutsOut, UPSTREAM_LEASE } from './lease.ts';
import { hasUpstream, OUTLIVES_RELEASE, takeoverPolicyName, UPSTREAM_NAMES, type Replaced } from './names.ts';

/** The chart's policies that outlive their release, and the claim that they follow. */
export interface Takeover {
  /** Those that have a takeover's policy. */
  readonly controllers: readonly Replaced[];
  /** As kubectl spells them, of which some objects exist. */
  readonly kinds: readonly string[];
  readonly lease: WireLease | undefined;
  /** Of the release, if Helm installed it. */
  readonly namespace: string | undefined;
}

/** What the Leases say of one of our controllers. */
export interface OurState {
  readonly leads: boolean;
  /** Why it writes nothing, while a replica runs to say so. */
  readonly idle?: string;
  /** It runs as a takeover, and is idle because it cannot shut its counterpart out. */
  readonly awaitsClaim: boolean;
  readonly namespace?: string;
}

const MUTATING_BINDINGS = ['v1', 'v1beta1'].map((version): Resource => ({
  apiVersion: `admissionregistration.k8s.io/${version}`,
  kind: 'MutatingAdmissionPolicyBinding',
  plural: 'mutatingadmissionpolicybindings',
}));

export async function readTakeover(client: Client): Promise<Takeover> {
  const outliving = (resource: Resource): Promise<WireObject[]> =>
    client.list(resource, { labelSelector: OUTLIVES_RELEASE }).catch((error: unknown) => {
      if (!isForbidden(error) && !isNotFound(error)) throw error;
      return [];
    });
  const bindings = await outliving(POLICY_BINDINGS);
  if (bindings.length === 0) return { controllers: [], kinds: [], lease: undefined, namespace: undefined };
  const mutates = (await Promise.all(MUTATING_BINDINGS.map(outliving))).flat().length > 0;
  const isBound = (name: Replaced): boolean =>
    bindings.some(({ metadata }) => metadata?.name?.startsWith(takeoverPolicyName(name)));
  const lease = await client.get<WireLease>(LEASES, UPSTREAM_LEASE).catch(unlessForbidden);
  return {
    controllers: lease ? Object.keys(UPSTREAM_NAMES).filter(hasUpstream).filter(isBound) : [],
    kinds: ['validating', ...(mutates ? ['mutating'] : [])].flatMap((each) => [
      `${each}admissionpolicybindings`,
      `${each}admissionpolicies`,
    ]),
    lease,
    namespace: bindings[0]?.metadata?.annotations?.['meta.helm.sh/release-namespace'],
  };
}

export const isShutOut = ({ controllers, lease }: Takeover, name: Replaced): boolean =>
  controllers.includes(name) && lease !== undefined && shutsOut(name, lease);

function inCharge(takeover: Takeover, name: Replaced, ours: OurState) {
  const until = takeover.lease && takeover.controllers.includes(name) ? claimedUntil(name, takeover.lease) : undefined;
  const why = ours.idle ? `Ours ${ours.idle}` : 'No replica of ours leads';
  if (!isShutOut(takeover, name)) {
    const claim = until === undefined ? 'has no claim in force' : `has let its claim run out, at ${formatTime(until)}`;
    return {
      reason: 'BuiltInControllersActive',
      who: 'kube-controller-manager',
      detail: `the takeover ${claim}. ${why}`,
      advice:
        'Nothing is needed if volume-controllers was removed. Otherwise it takes over as soon as its pods are ready',
    } as const;
  }
  if (ours.leads && !ours.idle)
    return {
      reason: 'BuiltInControllersOff',
      who: 'volume-controllers',
      detail: "an admission policy refuses kube-controller-manager's writes while the takeover's claim lasts",
      advice: 'To hand back, uninstall volume-controllers or scale its Deployments to 0',
    } as const;
  return {
    reason: 'HandingBack',
    who: 'nobody',
    detail: `the takeover's claim still shuts kube-controller-manager out. ${why}`,
    advice: `Wait two minutes. Unless one of our pods becomes ready, the claim runs out${needsRestart(name) ? ', and kube-controller-manager restarts and takes over' : ''}. Do not delete the admission policies meanwhile`,
  } as const;
}

/** Who is in charge of each of these controllers. Those with the same answer share a finding. */
export function takeoverFindings(takeover: Takeover, ours: ReadonlyMap<Replaced, OurState>): Finding[] {
  const groups = new Map<string, { names: Replaced[]; answer: ReturnType<typeof inCharge>; namespace?: string }>();
  for (const [name, state] of ours) {
    const answer = inCharge(takeover, name, state);
    const key = JSON.stringify(answer);
    const names = [...(groups.get(key)?.names ?? []), name];
    groups.set(key, { names, answer, namespace: takeover.namespace ?? state.namespace });
  }
  return [...groups.values()].map(({ names, answer: { reason, who, detail, advice }, namespace }) => ({
    reason,
    object: CLUSTER,
    message: `${who} is in charge of ${names.join(', ')}: ${detail}`,
    actor: ADMIN,
    advice,
    remedy: [
      'get',
      'pods',
      ...(namespace ? ['-n', namespace] : ['-A', '-l', 'app.kubernetes.io/name=volume-controllers']),
    ],
  }));
}

/** For a cluster in which no replica of ours shows itself. The step is not offered while it would let a stale process in. */
export function leftoverFindings(takeover: Takeover): Finding[] {
  const { controllers, kinds } = takeover;
  if (kinds.length === 0 || controllers.some((name) => isShutOut(takeover, name))) return [];
  return [
    {
      reason: 'PoliciesLeftBehind',
      object: CLUSTER,
      message:
        'admission policies of volume-controllers remain. They shut no controller out, and the next install adopts them',
      actor: ADMIN,
      advice:
        'Leave them if you may take over again: once they are deleted, that needs a restart of every API server. ' +
        'Deleting them also ends the protection of each volume that is KeptAfterDeletion. To delete them',
      remedy: ['delete', kinds.join(), '-l', OUTLIVES_RELEASE],
    },
  ];
}
