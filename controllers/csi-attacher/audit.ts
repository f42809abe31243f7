import type { Call } from '../../pkg/csi/driver.ts';
import { identify, registeredNodeId } from './decide.ts';
import type { CsiAttachment } from '../../pkg/model/csi-attachment.ts';
import type { AttacherView } from './view.ts';

/** The nodes to which each volume is published, from every page. A partial list would make volumes seem lost. */
async function listPublished(call: Call, maxEntries: number): Promise<Map<string, readonly string[]>> {
  const published = new Map<string, readonly string[]>();
  const tokens = new Set<string>();
  let startingToken = '';
  do {
    if (tokens.has(startingToken)) throw new Error('ListVolumes gave the same page token twice');
    tokens.add(startingToken);
    const { entries = [], nextToken = '' } = await call('ListVolumes', { maxEntries, startingToken });
    for (const { volume, status } of entries) published.set(volume?.volumeId ?? '', status?.publishedNodeIds ?? []);
    startingToken = nextToken;
  } while (startingToken);
  return published;
}

/** A migrated GCE disk's handle lacks the project, and perhaps the zone, under which its driver lists it. */
export function listedHandle(handle: string, nodeId: string): string {
  const [, project, zone] = /^projects\/([^/]+)\/zones\/([^/]+)\/instances\//.exec(nodeId) ?? [];
  if (!project || !zone) return handle;
  return handle
    .replace(/^projects\/UNSPECIFIED\//, () => `projects/${project}/`)
    .replace('/zones/UNSPECIFIED/', () => `/zones/${zone}/`);
}

/** The attachments whose status disagrees with the driver's list. One that changed during the listing is left out. */
export async function findDrift(view: AttacherView, call: Call, maxEntries: number): Promise<CsiAttachment[]> {
  const before = [...view.attachments.values()].filter(({ driver }) => driver === view.driver);
  const published = await listPublished(call, maxEntries);
  return before.filter((attachment) => {
    const handle = identify(view, attachment)?.volumeHandle;
    const nodeId = attachment.nodeId ?? registeredNodeId(view, attachment);
    if (view.attachments.get(attachment.name) !== attachment || !handle || !nodeId) return false;
    const nodes = published.get(handle) ?? published.get(listedHandle(handle, nodeId)) ?? [];
    return nodes.includes(nodeId) !== attachment.attached;
  });
}
