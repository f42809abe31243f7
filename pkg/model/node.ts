import { parseRecords, type AttachmentRecord } from './attachment-record.ts';
import { NODE_FIELDS, setByUpstream } from './authorship.ts';
import type { DiskName } from './disk.ts';
import { metaOf, timeOf, type Meta } from './meta.ts';
import { CONTROLLER_MANAGED, NODE_RECORDS, OUT_OF_SERVICE } from './names.ts';
import { NONE } from './share.ts';
import type { WireNode } from './wire.ts';

export interface Node extends Meta {
  readonly createdAt: number;
  /** Its kubelet leaves attaching to the controller. */
  readonly managed: boolean;
  readonly ready: boolean;
  /** When the Ready condition last changed, as the condition itself says. */
  readonly readyChangedAt: number | undefined;
  /** Tainted out-of-service: an operator vouches that it is powered off. */
  readonly fenced: boolean;
  readonly attached: readonly DiskName[];
  /** The entries of `volumesAttached` whose device path is not empty. */
  readonly devicePaths: Readonly<Record<DiskName, string>> | undefined;
  readonly inUse: readonly DiskName[];
  readonly records: readonly AttachmentRecord[];
  /** Bits of `NODE_FIELDS`. */
  readonly setByUpstream: number;
}

export function projectNode(wire: WireNode): Node {
  const { metadata = {}, spec, status = {} } = wire;
  const { name, uid, resourceVersion } = metaOf(wire);
  const ready = status.conditions?.find(({ type }) => type === 'Ready');
  const attached = status.volumesAttached?.map((entry) => entry.name) ?? NONE;
  const withPath = status.volumesAttached?.filter(({ devicePath }) => devicePath) ?? NONE;
  return {
    name,
    namespace: '',
    uid,
    resourceVersion,
    createdAt: timeOf(metadata.creationTimestamp) ?? 0,
    managed: metadata.annotations?.[CONTROLLER_MANAGED] !== undefined,
    ready: ready?.status === 'True',
    readyChangedAt: timeOf(ready?.lastTransitionTime),
    fenced: spec?.taints?.some(({ key }) => key === OUT_OF_SERVICE) ?? false,
    attached,
    devicePaths: withPath.length
      ? Object.fromEntries(withPath.map((entry) => [entry.name, entry.devicePath]))
      : undefined,
    // The two lists mostly name the same disks: keep one copy of each name.
    inUse: status.volumesInUse?.map((disk) => attached.find((same) => same === disk) ?? disk) ?? NONE,
    records: parseRecords(metadata.annotations?.[NODE_RECORDS]),
    setByUpstream: setByUpstream(wire, NODE_FIELDS),
  };
}
