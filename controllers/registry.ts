import { attachDetach } from './attach-detach/registration.ts';
import { autogrow } from './autogrow/registration.ts';
import { csiAttacher } from './csi-attacher/registration.ts';
import { csiProvisioner } from './csi-provisioner/registration.ts';
import { csiResizer } from './csi-resizer/registration.ts';
import { ephemeralVolume } from './ephemeral-volume/registration.ts';
import { expand } from './expand/registration.ts';
import { failover } from './failover/registration.ts';
import { findings } from './findings/registration.ts';
import { pvcProtection, pvProtection, vacProtection } from './protection/registration.ts';
import { pvBinder } from './pv-binder/registration.ts';
import type { Registration } from './registration.ts';
import { statefulSetClaims } from './statefulset-claims/registration.ts';
import { volumeManager } from './volume-manager/registration.ts';

/**
 * Add new rows at the end: with `hostNetwork`, the chart numbers the controllers' ports in this order.
 * Where two rows share a name, the one that needs a driver runs if there is a driver.
 */
export const REGISTRY: readonly Registration[] = [
  attachDetach,
  failover,
  pvBinder,
  expand,
  pvcProtection,
  pvProtection,
  vacProtection,
  ephemeralVolume,
  csiResizer,
  csiAttacher,
  volumeManager,
  findings,
  statefulSetClaims,
  autogrow,
  csiProvisioner,
];

export const API_ROWS = REGISTRY.filter((row) => row.needs === 'api');
