import { projectAttachment } from './attachment.ts';
import { projectAttributesClass } from './attributes-class.ts';
import { projectClaim } from './claim.ts';
import { projectCsiDriver, projectCsiNode } from './csi-objects.ts';
import type { Meta } from './meta.ts';
import { projectNode } from './node.ts';
import { projectPod } from './pod.ts';
import * as api from './resources.ts';
import { projectStorageClass } from './storage-class.ts';
import { projectVolume } from './volume.ts';

/**
 * A resource together with the projection in which it is cached. Controllers in one process that name the same
 * Kind object share one cache.
 */
export interface Kind<T extends Meta> {
  readonly resource: api.Resource;
  /** Takes the resource's wire type. Returns undefined to leave the object out of the cache; throws if it is malformed. */
  readonly project: (wire: never) => T | undefined;
  readonly namespace?: string;
  readonly fieldSelector?: string;
  /** A server that lacks this API is treated as having no such objects. */
  readonly optional?: boolean;
  /** Keep the final state of recently deleted objects; see `Reader.recentlyDeleted`. */
  readonly remembersDeleted?: boolean;
  /** The name of the object that a change of this one concerns, for `recentlyChanged`. */
  related?(item: T): string;
}

function kind<T extends Meta>(
  resource: api.Resource,
  project: (wire: never) => T | undefined,
  options?: Partial<Kind<T>>,
): Kind<T> {
  return { resource, project, ...options };
}

export const Volumes = kind(api.PERSISTENT_VOLUMES, projectVolume);
export const Claims = kind(api.PERSISTENT_VOLUME_CLAIMS, projectClaim, { related: (claim) => claim.volumeName });
export const Pods = kind(api.PODS, projectPod, { related: (pod) => pod.nodeName });
export const Nodes = kind(api.NODES, projectNode, { remembersDeleted: true });
export const Attachments = kind(api.VOLUME_ATTACHMENTS, projectAttachment, { related: (each) => each.nodeName });
export const StorageClasses = kind(api.STORAGE_CLASSES, projectStorageClass, { remembersDeleted: true });
export const CsiDrivers = kind(api.CSI_DRIVERS, projectCsiDriver);
export const CsiNodes = kind(api.CSI_NODES, projectCsiNode);
export const AttributesClasses = kind(api.VOLUME_ATTRIBUTES_CLASSES, projectAttributesClass, { optional: true });
