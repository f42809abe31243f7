import { sampleOf } from '../support/cluster.ts';

const MIB = 2 ** 20;
/** What may be gained between the second and the last quarter of a run. The first is for warming up. */
const ALLOWANCES = { heapMiB: 3, residentMiB: 10, files: 2 };

export async function sampleProcess(process) {
  const text = await process.metrics();
  return {
    heapMiB: sampleOf(text, 'nodejs_heap_size_used_bytes') / MIB,
    residentMiB: sampleOf(text, 'process_resident_memory_bytes') / MIB,
    files: sampleOf(text, 'process_open_fds'),
  };
}

/** The least value in each quarter, since garbage only ever adds to a reading. */
export function judgeMemory(samples) {
  const quarter = (index) => samples.slice((index * samples.length) / 4, ((index + 1) * samples.length) / 4);
  const floors = {};
  const problems = [];
  for (const [measure, allowance] of Object.entries(ALLOWANCES)) {
    const least = (index) => Number(Math.min(...quarter(index).map((sample) => sample[measure])).toFixed(1));
    const [, second, , last] = (floors[measure] = [0, 1, 2, 3].map(least));
    if (!(last <= second + allowance)) problems.push(`${measure} grew from ${second} to ${last}`);
  }
  return { floors, problems };
}

/** What remains, in the API, the storage and the process, after every pod, claim and volume was deleted. */
export async function findLeaks({ w, backend }, process) {
  const leaks = [];
  for (const kind of ['VolumeAttachment', 'PersistentVolume', 'PersistentVolumeClaim'])
    for (const { metadata } of await w.api.list(kind)) leaks.push(`${kind} ${metadata.name} remains`);
  for (const { metadata, status } of await w.api.list('Node'))
    if (status.volumesAttached) leaks.push(`${metadata.name} still lists volumes`);
  for (const { id, attached } of backend.volumes())
    if (Object.keys(attached).length) leaks.push(`${id} is still published`);
  const text = await process.metrics();
  const cached = ['pods', 'persistentvolumes', 'persistentvolumeclaims', 'volumeattachments'].map((resource) => [
    'volume_controllers_cached_objects',
    { resource },
  ]);
  for (const [name, labels] of [...cached, ['volume_controllers_waiting'], ['workqueue_depth']])
    if (sampleOf(text, name, labels)) leaks.push(`${name} ${labels?.resource ?? ''} is not 0`);
  return leaks;
}
