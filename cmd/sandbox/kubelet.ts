import { existsSync } from 'node:fs';
import { Paths } from '../../controllers/volume-manager/paths.ts';
import { holdsPod } from '../../controllers/volume-manager/records.ts';
import { SETTLED, type Decision } from '../../pkg/model/decision.ts';
import { Claims, Nodes, type Kind } from '../../pkg/model/kinds.ts';
import { formatTime, keyOf, metaOf, type Meta } from '../../pkg/model/meta.ts';
import type { Node } from '../../pkg/model/node.ts';
import { projectPod } from '../../pkg/model/pod.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { WireNode, WirePod } from '../../pkg/model/wire.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';

interface AnyPod extends Meta {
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
  const nodes = context.collection(Nodes);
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

function runPods(context: Context, roots: ReadonlyMap<string, string>): void {
  const pods = context.collection(AllPods);
  const claims = context.collection(Claims);
  const isMounted = (root: string, pod: AnyPod, key: string): boolean => {
    const { volumeName, volumeMode } = claims.get(key) ?? {};
    if (!volumeName) return false;
    return existsSync(new Paths(root).inPod({ podUid: pod.uid, volumeName, block: volumeMode === 'Block' }));
  };
  const loop = context.loop({
    name: 'pods',
    decide(key, now): Decision<{ kind: 'start' | 'finish'; pod: AnyPod }> {
      const pod = pods.get(key);
      const root = pod && roots.get(pod.nodeName);
      if (!root || !(pod.terminating || pod.phase === 'Pending')) return SETTLED;
      const due = pod.terminating ? !holdsPod(root, pod.uid) : pod.claims.every((each) => isMounted(root, pod, each));
      if (due) return { action: { kind: pod.terminating ? 'finish' : 'start', pod } };
      return { wait: { reason: 'Volumes', message: 'its volumes', until: now + LOOK_AGAIN_MS, routine: true } };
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
export const kubeletStandIn = (roots: ReadonlyMap<string, string>): Controller => ({
  name: 'kubelet',
  leaseName: ownLease('sandbox-kubelet'),
  eventSource: 'sandbox-kubelet',
  watches: [Nodes, AllPods, Claims],
  start(context) {
    keepNodesReady(context, [...roots.keys()]);
    runPods(context, roots);
  },
});
