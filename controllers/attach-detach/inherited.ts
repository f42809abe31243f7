import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { changedAt } from '../../pkg/model/node.ts';
import { longerPolicy, timeoutFor } from './node-state.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** What a new leader takes over from the stored records. Anything may have happened since they were written. */

const MAX_CLOCK_SKEW_MS = 60_000;

function* storedRecords({ attachments, nodes }: AttachView): Iterable<[VolumeOnNode, AttachmentRecord]> {
  for (const { nodeName: node, record } of attachments.values())
    if (record) yield [{ node, disk: record.disk }, record];
  for (const { name: node, records } of nodes.values())
    for (const [disk, record] of records) yield [{ node, disk }, record];
}

/**
 * The timers that go on where the last leader left them. One that has already run out shows that no controller of
 * ours was there to act on it, as during a spell under kube-controller-manager or before an etcd restore. Pods may
 * have come and gone since, so it starts again.
 */
export function* inheritedTimers(view: AttachView, now: number) {
  for (const [volumeOnNode, record] of storedRecords(view)) {
    if (record.strandedSince === undefined && record.nodeDeletedAt === undefined) continue;
    const node = view.nodes.get(volumeOnNode.node);
    const earliest = Math.max(node ? changedAt(node) : 0, now - timeoutFor(view, record.className, record));
    const ifRunning = (since: number | undefined) =>
      since !== undefined && since >= earliest && since <= now + MAX_CLOCK_SKEW_MS ? since : undefined;
    yield {
      volumeOnNode,
      strandedSince: ifRunning(record.strandedSince),
      nodeDeletedAt: ifRunning(record.nodeDeletedAt),
    };
  }
}

/**
 * The policies of deleted classes, by name, which pass from one attachment to the next. Only attachments are asked:
 * a kubelet can write its Node's records, and would set the policy of other nodes' volumes.
 */
export function inheritedPolicies({ attachments, classes }: Pick<AttachView, 'attachments' | 'classes'>) {
  const policies = new Map<string, string>();
  for (const { record } of attachments.values()) {
    if (record?.forceDetachAfter === undefined || classes.get(record.className)) continue;
    policies.set(record.className, longerPolicy(record.forceDetachAfter, policies.get(record.className)));
  }
  return policies;
}
