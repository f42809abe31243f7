import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Brake } from '../../pkg/model/brake.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import type { CsiDriver } from '../../pkg/model/csi-objects.ts';
import type { DetachSettings } from '../../pkg/model/detach-policy.ts';
import type { Node } from '../../pkg/model/node.ts';
import type { Pod } from '../../pkg/model/pod.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';

/** What failover decisions see. */
export interface FailoverView extends DetachSettings {
  readonly pods: Reader<Pod>;
  readonly claims: Reader<Claim>;
  readonly volumes: Reader<Volume>;
  readonly nodes: Reader<Node>;
  readonly attachments: Reader<Attachment>;
  readonly drivers: Reader<CsiDriver>;
  readonly classes: Reader<StorageClass>;
  readonly brake?: Brake;
  /** Since when a node that is NotReady or missing has been so without a break. */
  downSince(nodeName: string): number;
}
