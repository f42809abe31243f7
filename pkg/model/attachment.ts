import { parseRecord, type AttachmentRecord } from './attachment-record.ts';
import { ATTACHMENT_FIELDS, authorOf, setByUpstream } from './authorship.ts';
import { attachmentName, csiDiskName, parseCsiDisk, type DiskName } from './disk.ts';
import { internList, internText } from './intern.ts';
import { metaOf, timeOf, type ProjectionOf } from './meta.ts';
import { ATTACHED_DISK, ATTACHER_FINALIZER, ATTACHMENT_RECORD, SAFE_TO_DETACH } from './names.ts';
import type { WireAttachment } from './wire.ts';

/** A VolumeAttachment. */
export interface Attachment extends ProjectionOf<WireAttachment> {
  readonly createdAt: number;
  readonly deletedAt: number | undefined;
  readonly finalizers: readonly string[];
  readonly driver: string;
  readonly nodeName: string;
  /** The PersistentVolume; empty for an inline volume. */
  readonly volumeName: string;
  /** The disk, if the object says so itself: through its inline spec, its record or, on someone else's, a note. */
  readonly disk: DiskName | undefined;
  readonly record: AttachmentRecord | undefined;
  /** An operator has declared that its node no longer uses the disk. */
  readonly safeToDetach: boolean;
  /** When the writer of that annotation last changed the object, by the API server's clock. */
  readonly declaredAt: number | undefined;
  /** The value of that annotation, if it is neither true nor false. */
  readonly unreadableDeclaration: string | undefined;
  readonly attached: boolean;
  readonly attachError: string | undefined;
  readonly detachError: string | undefined;
  /** Bits of `ATTACHMENT_FIELDS`. */
  readonly setByUpstream: number;
}

/** Whether this is the name that Kubernetes gives to the attachment of `disk` to the node. */
export function isNamedFor(attachment: Pick<Attachment, 'name' | 'nodeName'>, disk: DiskName): boolean {
  const csi = parseCsiDisk(disk);
  return csi !== undefined && attachmentName(csi, attachment.nodeName) === attachment.name;
}

/** Whether Kubernetes may have chosen this name. Any other attachment is someone else's. */
export const hasStandardName = (name: string): boolean => /^csi-[0-9a-f]{64}$/.test(name);

export const isAttacherFinalizer = (finalizer: string): boolean => finalizer.startsWith(ATTACHER_FINALIZER);

const DECLARATION = { path: ['f:metadata', 'f:annotations', `f:${SAFE_TO_DETACH}`] };

export function projectAttachment(wire: WireAttachment): Attachment {
  const { metadata = {}, spec, status } = wire;
  const { name, uid, resourceVersion } = metaOf(wire);
  const inline = spec.source.inlineVolumeSpec?.csi;
  const stored = parseRecord(metadata.annotations?.[ATTACHMENT_RECORD]);
  // Ignore a record that was copied from another attachment, or we would protect and detach the wrong disk.
  const record = stored && isNamedFor({ name, nodeName: spec.nodeName }, stored.disk) ? stored : undefined;
  const noted = hasStandardName(name) ? undefined : metadata.annotations?.[ATTACHED_DISK];
  const declaration = metadata.annotations?.[SAFE_TO_DETACH];
  const declared = declaration?.trim().toLowerCase();
  return {
    name,
    namespace: '',
    uid,
    resourceVersion,
    createdAt: timeOf(metadata.creationTimestamp) ?? 0,
    deletedAt: timeOf(metadata.deletionTimestamp),
    finalizers: internList(metadata.finalizers),
    driver: internText(spec.attacher),
    nodeName: internText(spec.nodeName),
    volumeName: spec.source.persistentVolumeName ?? '',
    disk: record?.disk ?? (inline ? csiDiskName(inline.driver, inline.volumeHandle) : noted),
    record,
    safeToDetach: declared === 'true',
    declaredAt: declared === 'true' ? authorOf(wire, DECLARATION)?.at : undefined,
    unreadableDeclaration: declared === 'true' || declared === 'false' ? undefined : declaration,
    attached: status?.attached ?? false,
    attachError: status?.attachError && (status.attachError.message ?? ''),
    detachError: status?.detachError && (status.detachError.message ?? ''),
    setByUpstream: setByUpstream(wire, ATTACHMENT_FIELDS),
  };
}
