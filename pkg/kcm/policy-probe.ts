import type { Client } from '../kube/client.ts';
import { ApiError, isTransient } from '../kube/errors.ts';
import { EVENTS } from '../model/resources.ts';
import type { WireEvent } from '../model/wire.ts';

/**
 * A policy can exist and not be enforced, so each of the chart's refuses the dry run of an event that is named after it.
 * Resolves with the refusal, whoever made it, or with '' if there was none.
 */
export async function probePolicy(client: Client, policy: string, namespace: string): Promise<string> {
  const probe: WireEvent = { metadata: { namespace, name: `${policy}-probe` }, involvedObject: { namespace } };
  try {
    await client.create(EVENTS, probe, { dryRun: true });
    return '';
  } catch (error) {
    if (!(error instanceof ApiError) || isTransient(error)) throw error;
    return error.message;
  }
}

/** For a policy that needs no claim. */
export const isInForce = async (client: Client, policy: string, namespace: string): Promise<boolean> =>
  (await probePolicy(client, policy, namespace)).includes('the interlock is in force');

/** What a takeover's policy makes of the API server's own copy of kube-controller-manager's Lease. */
export interface PolicyView {
  readonly version: string;
  readonly shutsOut: boolean;
}

export function viewIn(refusal: string): PolicyView | undefined {
  const [, version, verdict] = /version (\d+) of the Lease shuts out: (true|false)/.exec(refusal) ?? [];
  return version === undefined ? undefined : { version, shutsOut: verdict === 'true' };
}
