import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { isRefused } from '../../pkg/kube/errors.ts';
import { formatRecord, parseRecord, type AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { warning } from '../../pkg/model/decision.ts';
import { keyOf, type Meta } from '../../pkg/model/meta.ts';
import { ATTACHMENT_RECORD, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import { VOLUME_ATTACHMENTS, type Resource } from '../../pkg/model/resources.ts';
import type { WireObject } from '../../pkg/model/wire.ts';
import type { ActionOf } from './actions.ts';
import type { AttachTools } from './tools.ts';

/** Our own annotations. They are hints, so work goes on when admission refuses or drops one. */

type Annotations = Readonly<Record<string, string | null>>;

export const recordNotStored = (annotation: string): string =>
  `The annotation ${annotation} was not stored; an admission policy or webhook may refuse or change it. Work goes on, but a restart will forget what it says`;

/** Resolves with the annotations that the object has afterwards, or with undefined if the server refuses. */
async function tryToAnnotate<T extends Meta>(client: CachedClient<T>, object: Meta, annotations: Annotations) {
  try {
    const reply: WireObject = await client.patch(object, { metadata: { annotations } } as never);
    return reply.metadata?.annotations ?? {};
  } catch (error) {
    if (isRefused(error)) return undefined;
    throw error;
  }
}

/** An annotation that is not stored is tried again when the object next changes. */
export async function annotate<T extends Meta>(
  { memory, recorder }: AttachTools,
  client: CachedClient<T>,
  resource: Resource,
  object: T,
  annotations: Annotations,
): Promise<void> {
  const stored = await tryToAnnotate(client, object, annotations);
  const lost = Object.keys(annotations).find((key) => !stored || (stored[key] ?? null) !== annotations[key]);
  if (lost === undefined) return;
  memory.notAnnotated.add(client.get(keyOf(object)) ?? object);
  recorder.event(warning(resource, object, 'RecordNotStored', recordNotStored(lost)));
}

/** Keeps a record in memory if `stored`, which the server has, is not the same. */
export function noteRecord(
  { memory, recorder }: AttachTools,
  attachment: Attachment,
  record: AttachmentRecord,
  stored: AttachmentRecord | undefined,
): void {
  if (memory.noteWritten({ node: attachment.nodeName, disk: record.disk }, attachment.uid, record, stored))
    recorder.event(warning(VOLUME_ATTACHMENTS, attachment, 'RecordNotStored', recordNotStored(ATTACHMENT_RECORD)));
}

export async function writeRecord(tools: AttachTools, { attachment, record }: ActionOf<'record'>): Promise<void> {
  const stored = await tryToAnnotate(tools.attachments, attachment, { [ATTACHMENT_RECORD]: formatRecord(record) });
  noteRecord(tools, attachment, record, parseRecord(stored?.[ATTACHMENT_RECORD]));
}

export async function revoke(
  { attachments, recorder }: AttachTools,
  { attachment }: ActionOf<'revoke'>,
): Promise<void> {
  await attachments.patch(attachment, { metadata: { annotations: { [SAFE_TO_DETACH]: null } } });
  const message = `Removed ${SAFE_TO_DETACH}, because node ${attachment.nodeName} is Ready, or may have been since it was set. Set it again if the machine is off now`;
  recorder.event(warning(VOLUME_ATTACHMENTS, attachment, 'SafeToDetachRevoked', message));
}
