import { existsSync } from 'node:fs';
import { SETTLED, type Decision } from '../model/decision.ts';
import { Claims, Nodes, type Kind } from '../model/kinds.ts';
import { formatTime, keyOf, metaOf, type ProjectionOf } from '../model/meta.ts';
import type { Node } from '../model/node.ts';
import { projectPod } from '../model/pod.ts';
import { PODS } from '../model/resources.ts';
import type { WireNode, WirePod } from '../model/wire.ts';
import { ownLease, type Context, type Controller } from '../runtime/controller.ts';

/** Where a node's volume manager keeps things, under its root folder. */
export interface NodeLayout {
  pathInPod(root: string, mount: { podUid: string; volumeName: string; block: boolean }): string;
  /** Whether any volume may still be published for this pod. */
  holdsPod(root: string, podUid: string): boolean;
}

interface AnyPod extends ProjectionOf<WirePod> {
  readonly nodeName: string;
  readonly phase: string | undefined;
  readonly terminating: boolean;
  readonly claims: readonly string[];
}

const AllPods: Kind<AnyPod> = {
  resource: PODS,
  project: (wire: WirePod) => ({
    ...metaOf(wire),
    nodeName: wire.spec?.nodeName ?? '',
    phase: wire.status?.phase,
    // With no grace period left, only finalizers keep it.
    terminating: Boolean(wire.metadata?.deletionGracePeriodSeconds),
    claims: projectPod(wire)?.claims ?? [],
  }),
};

const CAPACITY = { cpu: '8', memory: '32Gi', 'ephemeral-storage': '100Gi', pods: '110' };
/** Mounts come and go on disk, where no watch sees them. */
const LOOK_AGAIN_MS = 25;

function keepNodesReady(context: Context, names: readonly string[]): void {
  const nodes = context.cachedClient(Nodes);
  const loop = context.loop({
    name: 'nodes',
    decide(name): Decision<{ kind: 'make-ready'; name: string; node: Node | undefined }> {
      const node = nodes.get(name);
      return node?.ready || !names.includes(name) ? SETTLED : { action: { kind: 'make-ready', name, node } };
    },
    apply({ name, node }) {
      const conditions = [{ type: 'Ready', status: 'True', lastTransitionTime: formatTime(context.clock.now()) }];
      const status = { conditions, capacity: CAPACITY, allocatable: CAPACITY };
      const metadata = { name, labels: { 'kubernetes.io/hostname': name } };
      return node ? nodes.patch(node, { status }, 'status') : nodes.create<WireNode>({ metadata, status });
    },
  });
  nodes.onChange(({ name }) => loop.add(name));
  loop.addBacklog(names);
}

function runPods(context: Context, roots: ReadonlyMap<string, string>, layout: NodeLayout): void {
  const pods = context.cachedClient(AllPods);
  const claims = context.cachedClient(Claims);
  const isMounted = (root: string, pod: AnyPod, key: string): boolean => {
    const { volumeName, volumeMode } = claims.get(key) ?? {};
    if (!volumeName) return false;
    return existsSync(layout.pathInPod(root, { podUid: pod.uid, volumeName, block: volumeMode === 'Block' }));
  };
  const loop = context.loop({
    name: 'pods',
    decide(key, now): Decision<{ kind: 'start' | 'finish'; pod: AnyPod }> {
      const pod = pods.get(key);
      const root = pod && roots.get(pod.nodeName);
      if (!root || !(pod.terminating || pod.phase === 'Pending')) return SETTLED;
      const due = pod.terminating
        ? !layout.holdsPod(root, pod.uid)
        : pod.claims.every((each) => isMounted(root, pod, each));
      if (due) return { action: { kind: pod.terminating ? 'finish' : 'start', pod } };
      const reason = pod.terminating ? 'WaitingForUnmount' : 'NotAttached';
      return { wait: { reason, message: 'its volumes', until: now + LOOK_AGAIN_MS, routine: true } };
    },
    apply: ({ kind, pod }) =>
      kind === 'start'
        ? pods.patch(pod, { status: { phase: 'Running' } }, 'status')
        : pods.delete(pod, { gracePeriodSeconds: 0 }),
  });
  pods.onChange((pod) => loop.add(keyOf(pod)));
  loop.addBacklog(pods.keys());
}

/**
 * Stands in for the rest of a kubelet on each node, given its root folder: the Node stays Ready, a pod is Running once
 * its claims are mounted, and a Terminating pod goes once they are unpublished. No container runs.
 */
export const kubeletStandIn = (roots: ReadonlyMap<string, string>, layout: NodeLayout): Controller => ({
  name: 'kubelet',
  leaseName: ownLease('sandbox-kubelet'),
  eventSource: 'sandbox-kubelet',
  watches: [Nodes, AllPods, Claims],
  start(context) {
    keepNodesReady(context, [...roots.keys()]);
    runPods(context, roots, layout);
  },
});
