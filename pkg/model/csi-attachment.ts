import { projectAttachment, type Attachment } from './attachment.ts';
import { slimSpec, type CsiSpec } from './csi-volume.ts';
import { internList } from './intern.ts';
import { Attachments, type Kind } from './kinds.ts';
import { isJsonObject, parseJson, type WireAttachment } from './wire.ts';

export const NODE_ID = 'csi.alpha.kubernetes.io/node-id';
/** Holds a `Published` as JSON. */
export const PUBLISHED = 'volume-controllers/published';

/** What it takes to unpublish a volume when its PersistentVolume is gone. */
export interface Published {
  readonly volumeHandle: string;
  readonly secretRef?: { readonly name?: string; readonly namespace?: string };
}

export interface CsiAttachment extends Attachment {
  readonly inline: CsiSpec | undefined;
  /** The driver's ID of the node to which the volume was, or may have been, published. */
  readonly nodeId: string | undefined;
  readonly published: Published | undefined;
  /** The keys of its publish context. */
  readonly contextKeys: readonly string[];
}

function parsePublished(json: string | undefined): Published | undefined {
  const stored = parseJson(json);
  if (!isJsonObject(stored) || typeof stored.volumeHandle !== 'string' || !stored.volumeHandle) return undefined;
  const { name, namespace } = isJsonObject(stored.secretRef) ? stored.secretRef : {};
  const secretRef = typeof name === 'string' && typeof namespace === 'string' ? { name, namespace } : undefined;
  return { volumeHandle: stored.volumeHandle, secretRef };
}

export const CsiAttachments: Kind<CsiAttachment> = {
  ...Attachments,
  project: (wire: WireAttachment) => ({
    ...projectAttachment(wire),
    inline: slimSpec(wire.spec.source.inlineVolumeSpec),
    nodeId: wire.metadata?.annotations?.[NODE_ID] || undefined,
    published: parsePublished(wire.metadata?.annotations?.[PUBLISHED]),
    contextKeys: internList(Object.keys(wire.status?.attachmentMetadata ?? {})),
  }),
};
