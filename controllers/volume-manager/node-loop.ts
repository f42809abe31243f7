import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { isUncertain } from '../../pkg/kube/errors.ts';
import { NODES } from '../../pkg/model/resources.ts';
import type { WireCsiNode } from '../../pkg/model/wire.ts';
import { decideInUse, decideRegistration, type NodeAction, type NodeInfo } from './decide-node.ts';
import type { Mounter } from './mounter.ts';
import type { LocalNode, Registrations } from './view.ts';

/** The two jobs have a key each, so that a failure of one does not hold back the other. */
const IN_USE = 'volumes-in-use';
const REGISTRATION = 'registration';

interface NodeObjects {
  readonly nodes: CachedClient<LocalNode>;
  readonly csiNodes: CachedClient<Registrations>;
  readonly dropping: Set<string>;
  /** Called for each disk whose removal from `volumesInUse` has succeeded or is known to have failed. */
  readonly settled: (disk: string) => void;
}

/** Keeps the Node and its CSINode up to date. */
export function startNodeLoop({ context, call, view }: Mounter, { nodes, csiNodes, dropping, settled }: NodeObjects) {
  let info: NodeInfo | undefined;

  async function reportInUse(node: LocalNode, inUse: readonly string[]): Promise<void> {
    for (const disk of node.inUse) if (!inUse.includes(disk)) dropping.add(disk);
    const settle = (): void => {
      const disks = [...dropping];
      dropping.clear();
      disks.forEach(settled);
    };
    await nodes.patch(node, { status: { volumesInUse: inUse } }, 'status').then(settle, (error: unknown) => {
      if (!isUncertain(error)) settle();
      throw error;
    });
  }

  async function apply(action: NodeAction): Promise<unknown> {
    switch (action.kind) {
      case 'report-in-use':
        return reportInUse(action.node, action.inUse);
      case 'ask-node-info':
        info = await call('NodeGetInfo', {});
        if (!info.nodeId) throw new Error('NodeGetInfo gave no node ID');
        return;
      case 'describe-node':
        return nodes.patch(action.node, { metadata: action.metadata });
      case 'register': {
        const { node, csiNode, drivers } = action;
        if (csiNode) return csiNodes.patch(csiNode, { spec: { drivers } });
        const ownerReferences = [{ apiVersion: NODES.apiVersion, kind: NODES.kind, name: node.name, uid: node.uid }];
        return csiNodes.create<WireCsiNode>({ metadata: { name: node.name, ownerReferences }, spec: { drivers } });
      }
    }
  }

  const loop = context.loop<NodeAction>({
    name: 'volume-manager-node',
    decide: (key) => (key === IN_USE ? decideInUse(view) : decideRegistration(view, csiNodes.get(view.nodeName), info)),
    apply,
  });
  const addBoth = (): void => [IN_USE, REGISTRATION].forEach((key) => loop.add(key));
  nodes.onChange(addBoth);
  csiNodes.onChange(addBoth);
  addBoth();
  return {
    checkInUse: () => loop.add(IN_USE),
    registerAgain(): void {
      info = undefined;
      loop.retryNow(REGISTRATION);
    },
  };
}
