import type { Client } from '../../pkg/kube/client.ts';
import { connect, CONNECTION_FLAGS } from '../connect.ts';
import { readFlags, type Arguments } from '../flags.ts';

export interface Inspection {
  readonly client: Client;
  /** The context's namespace. */
  readonly namespace: string;
  /** The flags that point kubectl at the same cluster. */
  readonly kubectlFlags: readonly string[];
}

/** Connects for the length of one command. */
export async function inspect<T>(args: Arguments, work: (inspection: Inspection) => Promise<T>): Promise<T> {
  const flags = readFlags(CONNECTION_FLAGS, args);
  const connection = await connect(flags);
  const kubectlFlags = (['kubeconfig', 'context'] as const).flatMap((name) =>
    flags[name] ? `--${name}=${flags[name]}` : [],
  );
  try {
    return await work({ client: connection.client, namespace: connection.namespace ?? 'default', kubectlFlags });
  } finally {
    connection.close();
  }
}
