import type { CsiAttachment } from '../../pkg/model/csi-attachment.ts';
import type { ControllerCapability } from '../../pkg/model/csi-messages.ts';
import type { CsiNode } from '../../pkg/model/csi-objects.ts';
import { sanitizeName, type CsiVolume } from '../../pkg/model/csi-volume.ts';
import { ATTACHER_FINALIZER } from '../../pkg/model/names.ts';
import type { Reader } from '../../pkg/model/reader.ts';

export const finalizerOf = (driver: string): string => ATTACHER_FINALIZER + sanitizeName(driver);

export interface AttacherView {
  readonly driver: string;
  readonly capabilities: ReadonlySet<ControllerCapability>;
  readonly defaultFsType: string;
  readonly attachments: Reader<CsiAttachment>;
  readonly volumes: Reader<CsiVolume>;
  readonly csiNodes: Reader<CsiNode>;
  /** UIDs of attachments that say attached, and that the driver does not list as published. */
  readonly lost: ReadonlySet<string>;
  /** UIDs of attachments on which admission refused the `published` annotation. They are attached without it. */
  readonly unrecorded: ReadonlySet<string>;
}
