import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { parsePolicy } from '../../pkg/model/detach-policy.ts';
import { inheritableMs, timeoutFor } from './decide-timeout.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** What a new leader takes over from the stored records. Anything may have happened since they were written. */

function* storedRecords({ attachments, nodes }: AttachView): Iterable<[VolumeOnNode, AttachmentRecord]> {
  for (const { nodeName: node, record } of attachments.values())
    if (record) yield [{ node, disk: record.disk }, record];
  for (const { name: node, records } of nodes.values())
    for (const [disk, record] of records) yield [{ node, disk }, record];
}

/**
 * Each timeout goes on from the time that earlier leaders watched, if the node is still in the same outage. The time
 * in which nobody led never counts, and no stored wall-clock time is compared with this machine's.
 */
export function* inheritedTimers(view: AttachView, now: number) {
  for (const [volumeOnNode, record] of storedRecords(view)) {
    const { watchedMs, outage, nodeDeletedAt, className } = record;
    if (watchedMs === undefined && nodeDeletedAt === undefined) continue;
    const node = view.nodes.get(volumeOnNode.node);
    const isSameOutage = node ? !node.ready && node.readyChangedAt === outage : nodeDeletedAt !== undefined;
    const most = inheritableMs(timeoutFor(view, className, record, true));
    yield {
      volumeOnNode,
      strandedSince: isSameOutage && watchedMs ? now - Math.min(watchedMs, most) : undefined,
      nodeDeletedAt: nodeDeletedAt !== undefined && nodeDeletedAt <= now ? nodeDeletedAt : undefined,
    };
  }
}

const longerPolicy = (policy: string, other = policy): string =>
  (parsePolicy(other) ?? Infinity) > (parsePolicy(policy) ?? Infinity) ? other : policy;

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
