import { Nodes, Pods, type Kind } from './kinds.ts';
import { metaOf, timeOf, type Meta } from './meta.ts';
import { projectNode, type Node } from './node.ts';
import { projectPod, type Pod } from './pod.ts';
import type { Index, Reader } from './reader.ts';
import { EVENTS } from './resources.ts';
import { internList, internMap } from './intern.ts';
import type { NodeSelector, StringMap, WireEvent, WireNode, WirePod } from './wire.ts';

/** A pod with the fields that an explanation needs and no controller caches. */
export interface DetailedPod extends Pod {
  readonly finalizers: readonly string[];
  /** The Deployment that it belongs to, and the revision of that Deployment's template. */
  readonly rollout: { readonly deployment: string; readonly revision: string } | undefined;
  readonly nodeSelector: StringMap;
  readonly nodeAffinity: NodeSelector | undefined;
  /** What the scheduler says, while it finds no node. */
  readonly unschedulable: { readonly message: string; readonly since: number | undefined } | undefined;
}

function rolloutOf({ metadata }: WirePod): DetailedPod['rollout'] {
  const owner = metadata?.ownerReferences?.find(({ controller }) => controller);
  // A pod's author writes the owner's name, and the API server does not check it.
  if (owner?.kind !== 'ReplicaSet' || !/^[a-z0-9][a-z0-9.-]{0,252}$/.test(owner.name)) return undefined;
  // A Deployment names each ReplicaSet after itself and the hash of the template.
  const revision = metadata?.labels?.['pod-template-hash'] ?? owner.name.slice(owner.name.lastIndexOf('-') + 1);
  return owner.name.endsWith(`-${revision}`)
    ? { deployment: owner.name.slice(0, -revision.length - 1), revision }
    : undefined;
}

export const DetailedPods: Kind<DetailedPod> = {
  resource: Pods.resource,
  project(wire: WirePod) {
    const pod = projectPod(wire);
    const refusal = wire.status?.conditions?.find(({ type, status }) => type === 'PodScheduled' && status === 'False');
    return (
      pod && {
        ...pod,
        finalizers: internList(wire.metadata?.finalizers),
        rollout: rolloutOf(wire),
        nodeSelector: internMap(wire.spec?.nodeSelector),
        nodeAffinity: wire.spec?.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution,
        unschedulable: refusal && { message: refusal.message ?? '', since: timeOf(refusal.lastTransitionTime) },
      }
    );
  },
};

export interface DetailedNode extends Node {
  readonly labels: StringMap;
}

export const DetailedNodes: Kind<DetailedNode> = {
  resource: Nodes.resource,
  project: (wire: WireNode) => ({ ...projectNode(wire), labels: wire.metadata?.labels ?? {} }),
};

/** A Warning event. It is the only place where a provisioner or a kubelet reports an error. */
export interface Warning extends Meta {
  readonly aboutUid: string;
  readonly reason: string;
  readonly message: string;
  readonly firstAt: number | undefined;
  readonly lastAt: number;
}

export const Warnings: Kind<Warning> = {
  resource: EVENTS,
  project(wire: WireEvent) {
    if (wire.type !== 'Warning') return undefined;
    const firstAt = timeOf(wire.firstTimestamp ?? wire.eventTime ?? wire.metadata.creationTimestamp);
    return {
      ...metaOf(wire),
      aboutUid: wire.involvedObject.uid ?? '',
      reason: wire.reason ?? '',
      message: wire.message ?? '',
      firstAt,
      lastAt: timeOf(wire.series?.lastObservedTime ?? wire.lastTimestamp) ?? firstAt ?? 0,
    };
  },
};

const warningsByObject: Index<Warning> = (warning) => warning.aboutUid;

export function lastWarning(warnings: Reader<Warning>, about: Meta, ...reasons: string[]): Warning | undefined {
  return warnings
    .by(warningsByObject, about.uid)
    .filter(({ reason }) => reasons.includes(reason))
    .sort((a, b) => b.lastAt - a.lastAt)[0];
}
