import { warning, type Event } from '../../pkg/model/decision.ts';
import { PERSISTENT_VOLUMES, PODS, VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { AttachDecision } from './actions.ts';
import type { PodVolume } from './desired-state.ts';
import type { Facts } from './facts.ts';
import type { WriteKind } from './view.ts';

export const attachFailed = (podVolumes: readonly PodVolume[], why: string): Event[] =>
  podVolumes.map(({ pod, name }) =>
    warning(PODS, pod, 'FailedAttachVolume', `AttachVolume.Attach failed for volume "${name}" : ${why}`),
  );

/** A Warning on the PersistentVolume, or on the attachment if that is all that is left. */
export function aboutDisk({ storage: { volume, attachment } }: Facts, reason: string, message: string): Event[] {
  if (volume) return [warning(PERSISTENT_VOLUMES, volume, reason, message)];
  return attachment ? [warning(VOLUME_ATTACHMENTS, attachment, reason, message)] : [];
}

/** Waits until writes of these kinds are known to have taken effect or not. */
export function awaitOutcome(
  { view, volumeOnNode, now }: Pick<Facts, 'view' | 'volumeOnNode' | 'now'>,
  ...writes: WriteKind[]
): AttachDecision | undefined {
  for (const write of writes) {
    const until = view.expectations?.until(write, volumeOnNode);
    if (until === undefined) continue;
    if (until <= now) return { action: { kind: 'settle', volumeOnNode, write, until } };
    const message = `an earlier request to ${write} has had no answer and may still take effect`;
    const isOpen = until === Infinity;
    return { wait: { reason: 'OutcomeUnknown', message, until: isOpen ? undefined : until, routine: isOpen } };
  }
  return undefined;
}
