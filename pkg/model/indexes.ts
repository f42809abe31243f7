import type { Attachment } from './attachment.ts';
import type { Claim } from './claim.ts';
import { keyOf } from './meta.ts';
import type { Pod } from './pod.ts';
import type { Index } from './reader.ts';
import type { Volume } from './volume.ts';

/** Indexes that more than one controller uses, and so share. */
export const podsByClaim: Index<Pod> = (pod) => pod.claims;
export const podsByNode: Index<Pod> = (pod) => pod.nodeName || undefined;
export const podsByInlineDisk: Index<Pod> = (pod) =>
  pod.inline.length ? pod.inline.map(({ disk }) => disk) : undefined;
export const volumesByDisk: Index<Volume> = (volume) => volume.disk;
export const claimsByVolume: Index<Claim> = (claim) => claim.volumeName || undefined;
export const volumesByClaim: Index<Volume> = ({ claimRef }) => claimRef && keyOf(claimRef);
export const attachmentsByVolume: Index<Attachment> = (attachment) => attachment.volumeName || undefined;
export const attachmentsByNode: Index<Attachment> = (attachment) => attachment.nodeName;
