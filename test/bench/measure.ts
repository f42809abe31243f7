import { readFileSync } from 'node:fs';
import { instantAttacher } from '../support/attacher.ts';
import { sampleOf } from '../support/cluster.ts';

const TICKS_PER_SECOND = 100;

export function cpuSeconds({ pid }) {
  const [user, system] = readFileSync(`/proc/${pid}/stat`, 'utf8')
    .replace(/^.*\) /, '')
    .split(' ')
    .slice(11, 13);
  return (Number(user) + Number(system)) / TICKS_PER_SECOND;
}

const statusMiB = (pid, field) =>
  Number(new RegExp(`^${field}:\\s*(\\d+)`, 'm').exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;
export const residentMiB = ({ pid }) => statusMiB(pid, 'VmRSS');
export const peakMiB = ({ pid }) => statusMiB(pid, 'VmHWM');

export const median = (samples) => samples.toSorted((a, b) => a - b)[(samples.length - 1) >> 1];

export async function milliseconds(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** Writes to volume objects, nodes and events that the API server has answered so far. */
export async function writesServed(api) {
  const text = await api.text('GET', '/metrics');
  const resources = ['persistentvolumes', 'persistentvolumeclaims', 'volumeattachments', 'nodes', 'events'];
  const counts = resources.flatMap((resource) =>
    ['POST', 'PUT', 'PATCH', 'DELETE'].map(
      (verb) => sampleOf(text, 'apiserver_request_total', { resource, verb }) ?? 0,
    ),
  );
  return counts.reduce((sum, count) => sum + count);
}

/** Follows claims and nodes, answers every attach at once, and lets the benchmark wait without polling. */
export async function observe(api) {
  const bound = new Set();
  const reported = new Map();
  const checks = new Set();
  const changed = () => checks.forEach((check) => check());
  const seen = {
    bound,
    reportedTotal: 0,
    reports: (node, disk) => reported.get(node)?.includes(disk) ?? false,
    until: (holds) =>
      new Promise((resolve) => {
        const check = () => holds() && checks.delete(check) && resolve();
        checks.add(check);
        check();
      }),
  };
  const watches = [
    await api.watch(
      'PersistentVolumeClaim',
      (_, { metadata, status }) => status.phase === 'Bound' && bound.add(metadata.name) && changed(),
    ),
    await api.watch('Node', (_, { metadata, status }) => {
      const disks = status.volumesAttached?.map(({ name }) => name) ?? [];
      seen.reportedTotal += disks.length - (reported.get(metadata.name)?.length ?? 0);
      reported.set(metadata.name, disks);
      changed();
    }),
    await api.watch('VolumeAttachment', instantAttacher(api)),
  ];
  return Object.assign(seen, { stop: () => watches.forEach((stop) => stop()) });
}
