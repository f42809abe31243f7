import * as o from './objects.ts';
import { PVC, VA } from './objects.ts';

const EVERY_MS = 400;

/** One pass of a model of kube-controller-manager's attach-detach. It knows nothing of records, and forces nothing. */
function reconcile({ api, world }) {
  for (const node of api.list('nodes')) {
    const nodeName = o.nameOf(node);
    const listed = new Set(o.listed(node));
    const claimKeys = world.podsOn(nodeName).flatMap((pod) => (o.isLive(pod, node) ? o.claimKeysOf(pod) : []));
    for (const disk of [...world.disks.values()].filter(({ pristine }) => pristine)) {
      const claimKey = claimKeys.find((key) => world.diskOfClaim(key) === disk);
      const name = disk.source.csi && o.attachmentNameOf(disk, nodeName);
      const attachment = name && api.get(VA, name);
      const isFree = disk.source.csi
        ? !api.list(VA).some((other) => world.diskOfAttachment(other) === disk)
        : !api.list('nodes').some((other) => o.listed(other).includes(disk.name)) && world.writersOf(disk).length === 0;
      if (claimKey && isFree && name)
        api.create(VA, o.attachmentObject(name, disk, api.get(PVC, claimKey).spec.volumeName, nodeName));
      else if (claimKey && (name ? o.isAttached(attachment) : isFree)) listed.add(disk.name);
      else if (!claimKey && !o.inUse(node).includes(disk.name) && !listed.delete(disk.name) && attachment)
        api.delete(VA, name);
    }
    const volumesAttached = [...listed].map((name) => ({ name, devicePath: '' }));
    api.patch('nodes', nodeName, { status: { volumesAttached } }, 'status');
  }
}

/** Our controllers are uninstalled, upstream's run for a while, and ours come back to records that are out of date. */
export function spellUnderUpstream(sim) {
  const { api, rng, scheduler } = sim;
  if (scheduler.elapsed < sim.absentUntil) return;
  const until = (sim.absentUntil = scheduler.elapsed + rng.between(3000, 25_000));
  api.generation++;
  for (const replica of sim.replicas) replica.crash('is uninstalled');
  (function pass() {
    if (scheduler.elapsed >= until) return;
    reconcile(sim);
    scheduler.after(EVERY_MS, pass);
  })();
}
