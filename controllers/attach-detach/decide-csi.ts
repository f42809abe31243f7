import type { Attachment } from '../../pkg/model/attachment.ts';
import { SETTLED } from '../../pkg/model/decision.ts';
import { attachmentName, type CsiIdentity } from '../../pkg/model/disk.ts';
import type { AttachDecision } from './actions.ts';
import { attachFailed, awaitOutcome } from './decide-common.ts';
import { decideGrant } from './decide-exclusion.ts';
import { CSI_CONTEST } from './decide-holders.ts';
import { decideRelease, whyKept } from './decide-release.ts';
import { identify, recordOf } from './desired-state.ts';
import { claimTopics, factsOf, recordIsDue, type Facts } from './facts.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

/** After this long without a word from the attacher, the pod is told. */
const ATTACH_PATIENCE_MS = 120_000;

/** The functions below follow a disk's life on a node: unattached, wanted, unwanted, being detached. */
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

  let decision: AttachDecision;
  if (!attachment) decision = decideUnattached(facts, name, csi.driver);
  else if (attachment.deletedAt !== undefined) decision = decideDetaching(facts, attachment, attachment.deletedAt);
  else if (facts.holdingPods.length) decision = decideWanted(facts, attachment);
  else decision = decideUnwanted(facts, attachment);

  // A kubelet mounts whatever volumesAttached lists, so an entry without a working attachment goes, whatever else waits.
  const isAttached = attachment?.attached === true && attachment.deletedAt === undefined;
  if (facts.listed && !isAttached) decision = { ...decision, entry: { change: 'remove', disk: volumeOnNode.disk } };

  return attachment ? { ...withBookkeeping(facts, attachment, decision), timers: facts.record } : decision;
}

function decideUnattached(facts: Facts, name: string, driver: string): AttachDecision {
  const grant = decideGrant(facts, CSI_CONTEST);
  if ('blocked' in grant) return grant.blocked;
  const { volumeOnNode, record } = facts;
  return { action: { kind: 'attach', volumeOnNode, name, driver, record, ...grant } };
}

function decideWanted(facts: Facts, attachment: Attachment): AttachDecision {
  const { volumeOnNode, podVolumes, listed, nodeState, now } = facts;
  // While our delete may still land, do not list the disk: the kubelet would mount it just before it is detached.
  const outcome = awaitOutcome(facts, 'detach');
  if (outcome) return outcome;
  if (attachment.attached) {
    const mustList = !listed && nodeState.node !== undefined;
    const entry = mustList ? ({ change: 'add', disk: volumeOnNode.disk, podVolumes } as const) : undefined;
    return { wait: whyKept(facts), entry };
  }

  const { attachError, driver, createdAt: since } = attachment;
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

function decideUnwanted(facts: Facts, attachment: Attachment): AttachDecision {
  const { volumeOnNode, listed } = facts;
  const release = decideRelease(facts);
  if ('blocked' in release) return release.blocked;
  if (listed) return { entry: { change: 'remove', disk: volumeOnNode.disk } };
  return (
    awaitOutcome(facts, 'report') ?? { action: { kind: 'detach', volumeOnNode, attachment, force: release.force } }
  );
}

/** A detach cannot be called off. A pod that has come back gets a new attachment afterwards. */
function decideDetaching(facts: Facts, { detachError, driver }: Attachment, since: number): AttachDecision {
  const { podVolumes, volumeOnNode } = facts;
  // Settle unanswered writes here too. Each reserves the disk, and would do so for ever if this detach never ends.
  const outcome = awaitOutcome(facts, 'attach', 'report');
  if (outcome) return outcome;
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

/** Adds the write that brings the attachment's annotations up to date, where that delays nothing. */
function withBookkeeping(facts: Facts, attachment: Attachment, decision: AttachDecision): AttachDecision {
  const { view, volumeOnNode, nodeState, record } = facts;
  const unlists = decision.entry?.change === 'remove';
  const isIdle = !decision.action && !unlists;
  // Remove safe-to-detach once the node has been Ready, so that its owner sees that it no longer counts.
  const isDone = attachment.deletedAt !== undefined && !nodeState.mayBeMounted;
  if (view.keepsRecords && attachment.safeToDetach && !nodeState.isDeclaredSafe && !isDone && isIdle)
    return { ...decision, action: { kind: 'revoke', bookkeeping: true, volumeOnNode, attachment } };
  if (!recordIsDue(facts)) return decision;

  const action = { kind: 'record', bookkeeping: true, volumeOnNode, attachment, record } as const;
  // If only the node's lists tell which disk this is, record that before unlisting it, or it can never be identified
  // again.
  const identity = identify(view, attachment);
  if (identity.owner !== 'kubernetes' || identity.knownFromNode)
    return { ...decision, action, entry: unlists ? undefined : decision.entry };
  return isIdle ? { ...decision, action } : decision;
}
