// Stands in for external-attacher.

const FINALIZER = 'external-attacher/test';

/** With the finalizer, a deleted VolumeAttachment stays until its detach is done. */
export const addFinalizer = (api, attachment) => api.patch(attachment, { metadata: { finalizers: [FINALIZER] } });
export const removeFinalizer = (api, attachment) => api.patch(attachment, { metadata: { finalizers: null } });

export const failDetach = (api, attachment, message) => api.patchStatus(attachment, { detachError: { message } });

/** Answers one VolumeAttachment, and holds it until `removeFinalizer`. */
export async function answerAttach(api, attachment, status = { attached: true, attachError: null }) {
  await addFinalizer(api, attachment);
  return api.patchStatus(attachment, status);
}

/**
 * A handler for a watch of VolumeAttachments that answers each new one at once. It adds no finalizer, so an attach
 * costs one write and a detach none.
 */
export function instantAttacher(api, { statusOf = () => ({ attached: true }), onError = () => undefined } = {}) {
  const answered = new Set();
  return (type, attachment) => {
    const { uid, deletionTimestamp } = attachment.metadata;
    if (type === 'DELETED' || deletionTimestamp || attachment.status.attached || answered.has(uid)) return;
    answered.add(uid);
    // A 404 means that the attachment was deleted before its answer.
    api.patchStatus(attachment, statusOf(attachment)).catch((error) => error.status === 404 || onError(error));
  };
}
