import type { Attachment } from './attachment.ts';
import type { Claim } from './claim.ts';
import type { CsiDriver } from './csi-objects.ts';
import type { DetachSettings } from './detach-policy.ts';
import type { Node } from './node.ts';
import type { Pod } from './pod.ts';
import type { Reader } from './reader.ts';
import type { StorageClass } from './storage-class.ts';
import type { Volume } from './volume.ts';

/** What attach-detach and failover both decide from. They must agree on when a node loses its volumes. */
export interface DetachView extends DetachSettings {
  readonly pods: Reader<Pod>;
  readonly claims: Reader<Claim>;
  readonly volumes: Reader<Volume>;
  readonly nodes: Reader<Node>;
  readonly attachments: Reader<Attachment>;
  readonly drivers: Reader<CsiDriver>;
  readonly classes: Reader<StorageClass>;
}
