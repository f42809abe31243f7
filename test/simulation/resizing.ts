import { csiResizer } from '../../controllers/csi-resizer/controller.ts';
import { CsiError } from '../../pkg/csi/errors.ts';
import * as o from './objects.ts';
import { PVC } from './objects.ts';
import { DRIVER } from './storage.ts';

const GI = 2 ** 30;

/** The real resizer, over a driver that may fail before or after it has grown the disk. */
export function resizerOf({ world, rng, faults }, replica) {
  const expand = (_method, { volumeId, capacityRange }) =>
    new Promise((resolve, reject) =>
      replica.after(rng.delay(2000), () => {
        const code = rng.chance(faults.driverRate) && rng.pick(['Internal', 'DeadlineExceeded', 'OutOfRange']);
        const disk = [...world.disks.values()].find(({ id }) => id === volumeId);
        if (!code || code === 'DeadlineExceeded') disk.size = Math.max(disk.size, capacityRange.requiredBytes / GI);
        if (code) reject(new CsiError(code, 'backend fault'));
        else resolve({ capacityBytes: String(disk.size * GI), nodeExpansionRequired: true });
      }),
    );
  const capabilities = { controller: new Set(['EXPAND_VOLUME', 'MODIFY_VOLUME']), node: new Set(['EXPAND_VOLUME']) };
  const driver = { name: DRIVER, capabilities, caller: () => expand, onReturn: () => undefined };
  return csiResizer(driver, { timeoutMs: 10_000, backoff: { initialMs: 500, maxMs: 8000 }, workers: 4 });
}

/** A kubelet's part: it grows the file system to the allocated size, once the claim is handed over. */
export function growFileSystems(sim) {
  const { api, world } = sim;
  const isHandedOver = (claim) => claim?.status.allocatedResourceStatuses?.storage === 'NodeResizePending';
  const grow = (key) => {
    const [claim, disk] = [api.get(PVC, key), world.diskOfClaim(key)];
    if (!disk || !isHandedOver(claim)) return;
    const { allocatedResources: capacity } = claim.status;
    if (o.gibibytes(capacity) > disk.size) sim.fail('invariant 8', `${key} went to the node before its disk had grown`);
    if (o.gibibytes(capacity) < o.gibibytes(claim.status.capacity))
      sim.fail('invariant 8', `${key} was allocated less than it has`);
    disk.fileSystem = Math.max(disk.fileSystem, o.gibibytes(capacity));
    sim.count('resize');
    api.patch(PVC, key, { status: { capacity, allocatedResourceStatuses: null, conditions: null } }, 'status');
  };
  api.onChange(({ plural, key, after }) => {
    const claimRef = after?.spec?.claimRef;
    const claimKey = plural === PVC ? key : claimRef && `${claimRef.namespace}/${claimRef.name}`;
    if (isHandedOver(api.get(PVC, claimKey))) sim.later(4000, () => grow(claimKey));
  });
}
