import type { CachedClient } from '../cache/cached-client.ts';
import type { Attachment } from '../model/attachment.ts';
import type { Claim } from '../model/claim.ts';
import type { CsiDriver } from '../model/csi-objects.ts';
import { Attachments, Claims, CsiDrivers, Nodes, Pods, StorageClasses, Volumes } from '../model/kinds.ts';
import type { Node } from '../model/node.ts';
import type { Pod } from '../model/pod.ts';
import type { StorageClass } from '../model/storage-class.ts';
import type { Volume } from '../model/volume.ts';
import type { Context } from '../runtime/controller.ts';
import { SharedReads } from '../runtime/shared-reads.ts';

export const DETACH_KINDS = [Pods, Claims, Volumes, Nodes, Attachments, CsiDrivers, StorageClasses];

/** The caches from which attach-detach and failover decide, and the live reads that check them. */
export interface DetachCluster {
  readonly pods: CachedClient<Pod>;
  readonly claims: CachedClient<Claim>;
  readonly volumes: CachedClient<Volume>;
  readonly nodes: CachedClient<Node>;
  readonly attachments: CachedClient<Attachment>;
  readonly drivers: CachedClient<CsiDriver>;
  readonly classes: CachedClient<StorageClass>;
  readonly readNode: (name: string) => Promise<unknown>;
  /**
   * Reads live all that a forced step rests on. A late watch could hide a pod that has come back, a stricter policy,
   * or the node's recovery. The caller decides again afterwards.
   */
  readonly readBeforeForcing: (
    nodeNames: readonly string[],
    classNames: readonly string[],
    otherReads?: readonly Promise<unknown>[],
  ) => Promise<void>;
}

export function detachCluster(context: Context): DetachCluster {
  const pods = context.cachedClient(Pods);
  const nodes = context.cachedClient(Nodes);
  const classes = context.cachedClient(StorageClasses);
  const reads = new SharedReads();
  const readNode = (name: string) => reads.read(`node ${name}`, () => nodes.refresh(name));
  const readClass = (name: string) => reads.read(`class ${name}`, () => classes.refresh(name));
  const readPodsOn = (name: string) =>
    reads.read(`pods on ${name}`, () => pods.refreshAll({ fieldSelector: `spec.nodeName=${name}` }));
  return {
    pods,
    nodes,
    classes,
    claims: context.cachedClient(Claims),
    volumes: context.cachedClient(Volumes),
    attachments: context.cachedClient(Attachments),
    drivers: context.cachedClient(CsiDrivers),
    readNode,
    async readBeforeForcing(nodeNames, classNames, otherReads = []) {
      await Promise.all([...nodeNames.map(readPodsOn), ...classNames.filter(Boolean).map(readClass), ...otherReads]);
      // Read the Node last, or a slow reply to another read would leave time for the node to recover unseen.
      await Promise.all(nodeNames.map(readNode));
    },
  };
}
