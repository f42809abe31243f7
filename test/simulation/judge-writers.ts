import * as o from './objects.ts';
import { VA } from './objects.ts';
import { isKnownNotToFence, timeoutFor } from './storage.ts';

/** Whether an operator has said that time alone may take this disk, by the flag or on its class. */
function hasAcceptedTheRisk(sim, disk) {
  const allowsIt = (annotations = {}) =>
    timeoutFor(sim, annotations[o.POLICY], { disk }) < Infinity ||
    (sim.settings.failsOver && annotations[o.FAILOVER_AFTER] && !isKnownNotToFence(disk));
  const classes = sim.api.history('storageclasses', disk.className);
  return allowsIt() || classes.some(({ last }) => allowsIt(last.metadata.annotations));
}

/** Whether someone has removed what the controllers know the machine's hold by. A deleted Node is taken to be off. */
function wasTamperedWith({ api }, disk, nodeName) {
  const attachments = disk.source.csi ? api.history(VA, o.attachmentNameOf(disk, nodeName)) : [];
  return [...attachments, ...api.history('nodes', nodeName)].some((change) => !change.by && o.isDeletion(change));
}

/**
 * The README's promise, judged as a kubelet mounts a disk and not by any one write: on storage that a detach does not
 * cut off, a single-node disk never gets a second writer unless an operator has chosen that risk.
 */
export function checkWriters(sim, disk, nodeName) {
  if (disk.type === 'shared' || disk.storage.fences || !disk.pristine) return;
  for (const other of sim.world.writersOf(disk)) {
    if (other === nodeName || hasAcceptedTheRisk(sim, disk) || wasTamperedWith(sim, disk, other)) continue;
    if (wasTamperedWith(sim, disk, nodeName)) continue;
    sim.fail('two writers', `${nodeName} has mounted ${disk.id} while ${other} can write to it`);
  }
}
