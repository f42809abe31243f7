import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Decision } from '../../pkg/model/decision.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { PodVolume } from './desired-state.ts';
import type { ForceCause } from './node-state.ts';
import type { VolumeOnNode, WriteKind } from './view.ts';

/** A node that already has the disk, and so may keep it from another node. */
export interface Holder {
  readonly node: string;
  readonly attachment?: Attachment;
  /** Whether it is known to be a multi-node attachment, or known not to be. */
  readonly manyNodes?: boolean;
  /** Nothing shows that it has the disk but the node's `volumesInUse`. */
  readonly onlyReported?: boolean;
  /** From when this holder no longer blocks other nodes, because nothing can be writing through it. */
  readonly lapsesAt?: number;
}

export type AttachAction = { readonly volumeOnNode: VolumeOnNode } & (
  | {
      readonly kind: 'attach';
      readonly name: string;
      readonly driver: string;
      readonly podVolume: PodVolume;
      readonly record: AttachmentRecord;
      /**
       * Other attachments of the disk that still exist but do not block this one, as nothing can write through them.
       */
      readonly overridden: readonly Holder[];
    }
  | {
      readonly kind: 'record';
      readonly bookkeeping: true;
      readonly attachment: Attachment;
      readonly record: AttachmentRecord;
    }
  /** Takes back an operator's declaration that the attachment is safe to detach. */
  | { readonly kind: 'revoke'; readonly bookkeeping: true; readonly attachment: Attachment }
  /** Writes on an iSCSI or Fibre Channel volume which nodes may have it. */
  | {
      readonly kind: 'note-nodes';
      readonly bookkeeping: true;
      readonly volume: Volume;
      readonly nodes: readonly string[];
      readonly policy: string | undefined;
      /** Also takes back a declaration that this node is off. */
      readonly revokes: boolean;
      readonly force?: ForceCause;
    }
  | { readonly kind: 'detach'; readonly attachment: Attachment; readonly force: ForceCause | undefined }
  /** A write with an unknown outcome can no longer take effect: read what became of it. */
  | { readonly kind: 'settle'; readonly write: WriteKind; readonly until: number }
);

export type ActionOf<Kind extends AttachAction['kind']> = Extract<AttachAction, { kind: Kind }>;

/** A change to the node's `volumesAttached`. */
export type EntryChange = {
  readonly disk: string;
  /** For iSCSI and Fibre Channel the entry is the attachment: the change moves the disk, and carries its record. */
  readonly isAttachment?: true;
} & (
  | { readonly change: 'add'; readonly podVolumes: readonly PodVolume[]; readonly record?: AttachmentRecord }
  | { readonly change: 'record'; readonly record: AttachmentRecord }
  | { readonly change: 'remove'; readonly force?: ForceCause }
);

export type AttachWaitReason =
  | 'Attaching'
  | 'AttachFailed'
  | 'AttachedElsewhere'
  | 'NodeMissing'
  | 'TooManyInlineVolumes'
  | 'HeldByPod'
  | 'PodOnDeadNode'
  | 'WaitingForUnmount'
  | 'NodeUnreachable'
  | 'TooManyNodesDown'
  | 'Detaching'
  | 'DetachFailed'
  | 'OutcomeUnknown';

export type AttachDecision = Decision<AttachAction, AttachWaitReason> & {
  /** Made by the node's own loop, in one write with the node's other changes. */
  readonly entry?: EntryChange;
  /** With `AttachedElsewhere`: what has the disk. */
  readonly holders?: readonly Holder[];
  /** With `NodeUnreachable`: no timeout will end the wait. */
  readonly awaitsFence?: boolean;
  /** For the controller to remember, for as long as the node has the disk or may have it. */
  readonly timers?: Pick<AttachmentRecord, 'strandedSince' | 'nodeDeletedAt'>;
};
