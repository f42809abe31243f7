import type { Client } from '../kube/client.ts';
import { metaOf, type Meta } from '../model/meta.ts';
import { KEEP_DELETED_FOR, KEPT_UNTIL } from '../model/names.ts';
import {
  PERSISTENT_VOLUME_CLAIMS as CLAIMS,
  PERSISTENT_VOLUMES as VOLUMES,
  STORAGE_CLASSES,
} from '../model/resources.ts';
import type { WireClaim, WireVolume } from '../model/wire.ts';

export interface TourTools {
  readonly client: Client;
  /** Polls until `look` finds something. */
  readonly wait: <T>(look: () => Promise<T | false | undefined>) => Promise<T>;
  readonly done: (step: string, text: string) => void;
}

/**
 * Deletes a claim that no pod uses while its class keeps deleted volumes, and brings it back as `explain` would advise.
 * Resolves with the new claim, and leaves the class as it was.
 */
export async function deleteAndBringBack({ client, wait, done }: TourTools, claim: WireClaim): Promise<Meta> {
  const { namespace, name } = metaOf(claim);
  const { volumeName = '', ...spec } = claim.spec ?? {};
  const volume = { name: volumeName };
  const annotationsNow = async () => (await client.get<WireVolume>(VOLUMES, volume))?.metadata?.annotations ?? {};
  const keepFor = (value: string | null) =>
    client.patch(
      STORAGE_CLASSES,
      { name: spec.storageClassName ?? '' },
      { metadata: { annotations: { [KEEP_DELETED_FOR]: value } } },
    );

  await keepFor('72h');
  await client.delete(CLAIMS, metaOf(claim));
  const until = await wait(async () => (await annotationsNow())[KEPT_UNTIL]);
  done('keep', `the claim is deleted; its class says keep-deleted-for: 72h, so the volume stays until ${until}`);

  await client.patch(VOLUMES, volume, { spec: { claimRef: { uid: null } } });
  await client.create<WireClaim>(CLAIMS, { metadata: { namespace, name }, spec });
  const again = await wait(async () => {
    const now = await client.get<WireClaim>(CLAIMS, { namespace, name });
    return now?.status?.phase === 'Bound' && now;
  });
  if (again.spec?.volumeName !== volumeName) throw new Error(`claim ${name} did not get its old volume back`);
  done('restore', `the volume has dropped the old claim's UID, and a new claim ${name} is Bound to it`);

  await keepFor(null);
  await wait(async () => !(KEEP_DELETED_FOR in (await annotationsNow())));
  return metaOf(again);
}
