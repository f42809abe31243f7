import { SETTLED } from '../../pkg/model/decision.ts';
import type { PairDecision } from './actions.ts';
import { attachFailed, awaitOutcome, decideRelease, decideUnattached, whyKept } from './decide-common.ts';
import { decideExclusion } from './decide-exclusion.ts';
import { gather, recordIsDue, type Facts } from './decide-facts.ts';
import type { Use } from './demand.ts';
import { directDisksOf, roomTopic, type AttachView, type Pair } from './view.ts';

/** No driver stands between a pod's inline iSCSI volume and the Node, so a tenant could fill the object with them. */
export const MAX_ENTRIES_FOR_INLINE = 1000;

export const areInline = (uses: readonly Use[]): boolean => uses.length > 0 && uses.every(({ inline }) => inline);

/** For iSCSI and Fibre Channel. They have no VolumeAttachment: the entry in `volumesAttached` is the attachment. */
export function decideDirectDisk(view: AttachView, pair: Pair, now: number): PairDecision {
  const node = view.nodes.get(pair.node);
  const record = node && (view.memory?.unsavedNodeRecord(pair, node.uid) ?? node.records.get(pair.disk));
  const isHeld = record !== undefined || (node?.managed === true && node.attached.has(pair.disk));
  const facts = gather(view, pair, now, isHeld ? { record } : undefined);
  if (isHeld) return { ...decideHeld(facts), timers: facts.record };

  // A Node that registered again has lost its entry, but may report the disk in use. It holds it for the timeout.
  const timers = node && facts.record.strandedSince !== undefined ? facts.record : undefined;
  if (node?.managed === false) return { ...(awaitOutcome(facts, 'report') ?? SETTLED), timers };
  return { ...decideUnattached(facts, () => addEntry(facts)), timers };
}

function addEntry({ pair, uses, record, standing }: Facts): PairDecision {
  if (!areInline(uses) || (standing.node?.attached.size ?? 0) < MAX_ENTRIES_FOR_INLINE)
    return { entry: { change: 'add', disk: pair.disk, uses, record } };
  const message = `node ${pair.node} has ${MAX_ENTRIES_FOR_INLINE} volumes attached, and takes no more inline ones`;
  return {
    wait: { reason: 'TooManyInlineVolumes', message, wakeOn: [roomTopic(pair.node)] },
    notices: attachFailed(uses, message),
  };
}

function decideHeld(facts: Facts): PairDecision {
  const { pair, keepers, record, listed } = facts;
  const { disk } = pair;
  if (keepers.length && !listed) return decideRecordWithoutEntry(facts);
  const release = keepers.length ? { wait: whyKept(facts) } : decideRelease(facts);
  if ('force' in release) return { entry: { change: 'remove', disk, force: release.force } };
  return { wait: release.wait, entry: recordIsDue(facts) ? { change: 'record', disk, record } : undefined };
}

/** Someone overwrote the entry, or kube-controller-manager moved the disk. So the record alone does not bring it back. */
function decideRecordWithoutEntry(facts: Facts): PairDecision {
  const { view, pair } = facts;
  const exclusion = decideExclusion(facts);
  if (!('blocked' in exclusion)) return addEntry(facts);
  const { blocked } = exclusion;
  const hasBetterRight = ({ node: name }: { node: string }): boolean => {
    const node = view.nodes.get(name);
    return blocked.wait?.routine === true || (node !== undefined && directDisksOf(node).includes(pair.disk));
  };
  // A stale record would keep the disk from the node that should have it.
  return blocked.holders?.some(hasBetterRight) ? { ...blocked, entry: { change: 'remove', disk: pair.disk } } : blocked;
}
