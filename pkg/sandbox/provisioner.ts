import type { Driver } from '../csi/driver.ts';
import type { Claim } from '../model/claim.ts';
import { accessModeOf, capabilityOf } from '../model/csi-volume.ts';
import { SETTLED, warning, type Decision } from '../model/decision.ts';
import { messageOf } from '../model/error-text.ts';
import { attachmentsByVolume } from '../model/indexes.ts';
import { Attachments, Claims, Volumes } from '../model/kinds.ts';
import { keyOf } from '../model/meta.ts';
import { PROVISIONED_BY, STORAGE_PROVISIONER } from '../model/names.ts';
import { toBytes } from '../model/quantity.ts';
import { PERSISTENT_VOLUME_CLAIMS, STORAGE_CLASSES } from '../model/resources.ts';
import type { Volume } from '../model/volume.ts';
import type { WireStorageClass, WireVolume } from '../model/wire.ts';
import { ownLease, type Context, type Controller } from '../runtime/controller.ts';

const volumeNameFor = (claim: Claim): string => `pvc-${claim.uid}`;

function start(context: Context, driver: Driver): void {
  const call = driver.caller({ ...context, timeoutMs: 30_000 });
  const claims = context.cachedClient(Claims);
  const volumes = context.cachedClient(Volumes);
  const attachments = context.cachedClient(Attachments);

  async function provision(claim: Claim): Promise<void> {
    const { namespace, uid, className = '', volumeMode, request } = claim;
    const name = volumeNameFor(claim);
    const storageClass = await context.client.get<WireStorageClass>(STORAGE_CLASSES, { name: className });
    const csi = { driver: driver.name, volumeHandle: name };
    const spec = { csi, volumeMode, accessModes: [...claim.accessModes], mountOptions: storageClass?.mountOptions };
    await call('CreateVolume', {
      name,
      capacityRange: { requiredBytes: String(toBytes(request)) },
      volumeCapabilities: [capabilityOf(spec, accessModeOf(claim.accessModes, false))],
    });
    await volumes.create<WireVolume>({
      metadata: { name, annotations: { [PROVISIONED_BY]: driver.name } },
      spec: {
        ...spec,
        capacity: { storage: request.text },
        storageClassName: className,
        persistentVolumeReclaimPolicy: storageClass?.reclaimPolicy,
        claimRef: { apiVersion: 'v1', kind: PERSISTENT_VOLUME_CLAIMS.kind, namespace, name: claim.name, uid },
      },
    });
  }

  const creating = context.loop({
    name: 'provision',
    decide(key): Decision<{ kind: 'provision'; claim: Claim }> {
      const claim = claims.get(key);
      if (claim?.annotations[STORAGE_PROVISIONER] !== driver.name || claim.volumeName) return SETTLED;
      return volumes.get(volumeNameFor(claim)) ? SETTLED : { action: { kind: 'provision', claim } };
    },
    apply: ({ claim }) =>
      provision(claim).catch((error: unknown) => {
        context.recorder.event(warning(PERSISTENT_VOLUME_CLAIMS, claim, 'ProvisioningFailed', messageOf(error)));
        throw error;
      }),
  });
  const deleting = context.loop({
    name: 'delete',
    decide(name): Decision<{ kind: 'delete'; volume: Volume }> {
      const volume = volumes.get(name);
      if (volume?.annotations[PROVISIONED_BY] !== driver.name || volume.deletedAt !== undefined) return SETTLED;
      const due = volume.phase === 'Released' && volume.reclaimPolicy === 'Delete';
      return due && !attachments.by(attachmentsByVolume, name).length
        ? { action: { kind: 'delete', volume } }
        : SETTLED;
    },
    async apply({ volume }) {
      await call('DeleteVolume', { volumeId: volume.name });
      await volumes.delete(volume);
    },
  });
  claims.onChange((claim) => creating.add(keyOf(claim)));
  volumes.onChange(({ name }) => deleting.add(name));
  attachments.onChange(({ volumeName }) => deleting.add(volumeName));
  creating.addBacklog(claims.keys());
}

/** Stands in for external-provisioner: makes a volume for each claim of the driver, and deletes it when released. */
export const provisioner = (driver: Driver): Controller => ({
  name: 'provisioner',
  leaseName: ownLease('sandbox-provisioner'),
  eventSource: 'sandbox-provisioner',
  watches: [Claims, Volumes, Attachments],
  start: (context) => start(context, driver),
});
