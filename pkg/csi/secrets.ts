import type { Client } from '../kube/client.ts';
import { SECRETS } from '../model/resources.ts';
import type { StringMap, WireSecret } from '../model/wire.ts';

export interface SecretRef {
  readonly name?: string;
  readonly namespace?: string;
}

export class SecretMissing extends Error {}

/** Reads a Secret for one CSI call. Nothing keeps it afterwards. */
export async function readSecrets(client: Client, ref: SecretRef | undefined): Promise<StringMap | undefined> {
  if (!ref) return undefined;
  const { name = '', namespace = '' } = ref;
  const secret = await client.get<WireSecret>(SECRETS, { name, namespace });
  if (!secret) throw new SecretMissing(`Secret ${namespace}/${name} does not exist`);
  return Object.fromEntries(
    Object.entries(secret.data ?? {}).map(([key, value]) => [key, Buffer.from(value, 'base64').toString()]),
  );
}
