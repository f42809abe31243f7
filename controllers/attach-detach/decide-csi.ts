import type { Attachment } from '../../pkg/model/attachment.ts';
import { SETTLED } from '../../pkg/model/decision.ts';
import { attachmentName, type CsiIdentity } from '../../pkg/model/disk.ts';
import type { AttachDecision } from './actions.ts';
import { attachFailed, awaitOutcome, decideRelease, decideUnattached, whyKept } from './decide-common.ts';
import { claimTopics, factsOf, recordIsDue, type Facts } from './facts.ts';
import { identify, recordOf } from './desired-state.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** After this long without a word from the attacher, the pod is told. */
const ATTACH_PATIENCE_MS = 120_000;

export function decideCsiDisk(
  view: AttachView,
  volumeOnNode: VolumeOnNode,
  csi: CsiIdentity,
  now: number,
): AttachDecision {
  const name = attachmentName(csi, volumeOnNode.node);
  const attachment = view.attachments.get(name);
  const record = attachment && recordOf(view, attachment);
  // On an unmanaged node the kubelet makes and removes attachments itself.
  if (view.nodes.get(volumeOnNode.node)?.managed === false && !record)
    return awaitOutcome({ view, volumeOnNode, now }, 'attach') ?? SETTLED;

  const facts = factsOf(view, volumeOnNode, now, attachment && { attachment, record });
  if (attachment) {
    const decision = unlistUnlessAttached(facts, attachment, decideAttachment(facts, attachment));
    return { ...withRecordWrite(facts, attachment, decision), timers: facts.record };
  }
  const decision = decideUnattached(facts, (podVolume, overridden) => ({
    action: { kind: 'attach', volumeOnNode, name, driver: csi.driver, podVolume, record: facts.record, overridden },
  }));
  return unlistUnlessAttached(facts, attachment, decision);
}

/** A kubelet mounts whatever `volumesAttached` lists, so an entry without a working attachment goes, whatever else waits. */
function unlistUnlessAttached(
  facts: Facts,
  attachment: Attachment | undefined,
  decision: AttachDecision,
): AttachDecision {
  const isAttached = attachment?.attached === true && attachment.deletedAt === undefined;
  if (isAttached || !facts.listed) return decision;
  return { ...decision, entry: { change: 'remove', disk: facts.volumeOnNode.disk } };
}

/** Adds the write that brings the attachment's record up to date, where that delays nothing. */
function withRecordWrite(facts: Facts, attachment: Attachment, decision: AttachDecision): AttachDecision {
  const { view, volumeOnNode, nodeState, record } = facts;
  // Remove safe-to-detach once the node is Ready, or its next brief NotReady forces a detach.
  const isDone = attachment.deletedAt !== undefined && !nodeState.mayBeMounted;
  const revokes = view.keepsRecords === true && attachment.safeToDetach && nodeState.ready && !isDone;
  if (!recordIsDue(facts) && !revokes) return decision;
  const action = { kind: 'record', bookkeeping: true, volumeOnNode, attachment, record, revokes } as const;
  const unlists = decision.entry?.change === 'remove';

  // If only the node's own lists tell which disk this is, that must be on record before they change.
  const identity = identify(view, attachment);
  if (identity.owner !== 'kubernetes' || identity.knownFromNode)
    return { ...decision, action, entry: unlists ? undefined : decision.entry };
  return decision.action || unlists ? decision : { ...decision, action };
}

function decideAttachment(facts: Facts, attachment: Attachment): AttachDecision {
  const { volumeOnNode, holdingPods, podVolumes, listed, nodeState } = facts;
  // An unanswered write reserves the disk, and this attachment may never go away to let it be settled.
  if (attachment.deletedAt !== undefined)
    return (
      awaitOutcome(facts, 'attach') ??
      awaitOutcome(facts, 'report') ??
      decideDeleting(facts, attachment, attachment.deletedAt)
    );
  if (holdingPods.length) {
    // While a delete may still land, the disk must not be offered to the kubelet.
    const outcome = awaitOutcome(facts, 'detach');
    if (outcome) return outcome;
    if (!attachment.attached) return decideAttaching(facts, attachment);
    const mustList = !listed && nodeState.node !== undefined;
    return {
      wait: whyKept(facts),
      entry: mustList ? { change: 'add', disk: volumeOnNode.disk, podVolumes } : undefined,
    };
  }
  const release = decideRelease(facts);
  if ('wait' in release) return release;
  if (listed) return { entry: { change: 'remove', disk: volumeOnNode.disk } };
  return (
    awaitOutcome(facts, 'report') ?? { action: { kind: 'detach', volumeOnNode, attachment, force: release.force } }
  );
}

/** A detach cannot be called off. A pod that has come back gets a new attachment afterwards. */
function decideDeleting(
  { podVolumes, volumeOnNode }: Facts,
  { detachError, driver }: Attachment,
  since: number,
): AttachDecision {
  if (detachError === undefined) {
    const message = `waiting for the attacher of ${driver} to detach it from node ${volumeOnNode.node}`;
    return {
      wait: { reason: 'Detaching', message, since, routine: true },
      events: attachFailed(podVolumes, 'volume attachment is being deleted'),
    };
  }
  const message = `driver ${driver} fails to detach it from node ${volumeOnNode.node}: ${detachError}`;
  return {
    wait: { reason: 'DetachFailed', message, since },
    events: attachFailed(podVolumes, `volume attachment is being deleted, and ${message}`),
  };
}

function decideAttaching(facts: Facts, { attachError, driver, createdAt: since }: Attachment): AttachDecision {
  const { podVolumes, now } = facts;
  const wakeOn = claimTopics(facts);
  if (attachError !== undefined)
    return {
      wait: { reason: 'AttachFailed', message: `driver ${driver} fails to attach it: ${attachError}`, since, wakeOn },
      events: attachFailed(podVolumes, attachError),
    };
  const message = `waiting for external-attacher of ${driver} CSI driver to attach the volume`;
  if (now < since + ATTACH_PATIENCE_MS)
    return { wait: { reason: 'Attaching', message, since, until: since + ATTACH_PATIENCE_MS, wakeOn, routine: true } };
  return {
    wait: { reason: 'Attaching', message, since, wakeOn },
    events: attachFailed(podVolumes, `timed out ${message}. Check that it is running`),
  };
}
