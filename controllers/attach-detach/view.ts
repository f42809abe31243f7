import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Brake } from '../../pkg/model/brake.ts';
import type { DetachView } from '../../pkg/model/detach-view.ts';
import type { DiskName } from '../../pkg/model/disk.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import type { Index } from '../../pkg/model/reader.ts';
import type { ClusterSnapshot } from '../../pkg/findings/snapshot.ts';

/** One disk on one node: the unit of every attach-detach decision. */
export interface VolumeOnNode {
  readonly node: string;
  readonly disk: DiskName;
}

export const volumeOnNodeKey = ({ node, disk }: VolumeOnNode): string => [node, disk].join(' ');

export function splitVolumeOnNodeKey(key: string): VolumeOnNode {
  const space = key.indexOf(' ');
  return { node: key.slice(0, space), disk: key.slice(space + 1) };
}

/** How a node has a disk: through a VolumeAttachment, or for iSCSI and Fibre Channel through its own entry. */
export interface Held {
  readonly record: AttachmentRecord | undefined;
  readonly attachment?: Attachment;
}

/** Creating a VolumeAttachment, adding an entry to `volumesAttached`, deleting a VolumeAttachment. */
export type WriteKind = 'attach' | 'report' | 'detach';

/** Writes that are under way, or whose outcome is unknown. */
export interface ExpectedWrites {
  /** The last moment at which the write can take effect. Infinity while its request is open. */
  until(kind: WriteKind, volumeOnNode: VolumeOnNode): number | undefined;
  nodes(kind: WriteKind, disk: DiskName): readonly string[];
}

/** What a running controller knows at first hand. It outranks the stored record, which is only a hint. */
export interface ControllerMemory {
  /** When this leader began. A Node that it has never seen has been gone at least since then. */
  startedAt(): number;
  /** When this leader saw the attachment's deletion begin, unless that was before it led. */
  detachSeenAt(attachmentUid: string): number | undefined;
  strandedSince(volumeOnNode: VolumeOnNode): number | undefined;
  nodeDeletedAt(volumeOnNode: VolumeOnNode): number | undefined;
  /** This process has seen the node wait for the disk from the start, and `volumesAttached` has never listed it. */
  readonly neverListed: { has(volumeOnNode: VolumeOnNode): boolean };
  /** Whether an attachment's safe-to-detach was set during its node's present outage. */
  readonly declarations: { stands(attachment: Attachment): boolean };
  /** Versions of objects on which the server refused or dropped an annotation. Work goes on without it. */
  readonly notAnnotated: { has(object: Meta): boolean };
  /** The record that was last written to a VolumeAttachment, if the server did not keep it. */
  unsavedRecord(attachmentUid: string): AttachmentRecord | undefined;
  /** The same for a disk's record on a Node. */
  unsavedNodeRecord(volumeOnNode: VolumeOnNode, nodeUid: string): AttachmentRecord | undefined;
}

/** What attach-detach decisions see. The optional parts exist only in a running controller. */
export interface AttachView extends DetachView {
  readonly brake?: Brake;
  /** Whether records are written. A reader that cannot write decides as if they had been. */
  readonly keepsRecords?: boolean;
  readonly expectations?: ExpectedWrites;
  readonly memory?: ControllerMemory;
  /** The policy of a class that was deleted before this process started, if any record held it then. */
  recordedPolicy?(className: string): string | undefined;
}

export type AttachSnapshot = ClusterSnapshot & AttachView;

export const attachmentsByDisk: Index<Attachment> = (attachment) => attachment.disk;
export const exclusiveByDisk: Index<Attachment> = ({ disk, record }) => (record?.manyNodes ? undefined : disk);
export const unrecordedByVolume: Index<Attachment> = ({ disk, volumeName }) => (disk ? undefined : volumeName);
/** Attachments that do not say which disk they hold. Ours all do; upstream's do once they are recorded. */
export const unrecordedByDriver: Index<Attachment> = (attachment) => (attachment.disk ? undefined : attachment.driver);

/** Topics of `Wait.wakeOn`, besides a disk's own name. */
export const claimTopic = (key: string): string => `claim ${key}`;
export const claimUsersTopic = (key: string, nodeName: string): string => `pods of ${key} on ${nodeName}`;
export const nodeTopic = (name: string): string => `node ${name}`;
export const roomTopic = (nodeName: string): string => `room on ${nodeName}`;
export const attachmentTopic = (name: string): string => `attachment ${name}`;
