import type { Client } from '../kube/client.ts';
import type { Usage } from '../model/usage.ts';
import { SummaryParser, type PodLookup } from './summary.ts';

const TIMEOUT_MS = 5000;

/**
 * The usage of one node's claims, by `namespace/name`, read through the API server with the caller's own rights.
 * Only for the command line: `get nodes/proxy` also allows running commands in every container, so no controller has it.
 */
export async function readUsageThroughProxy(
  client: Client,
  nodeName: string,
  pods: PodLookup,
  timeoutMs = TIMEOUT_MS,
): Promise<Map<string, Usage>> {
  const parser = new SummaryParser(nodeName, pods);
  await client.with({ timeoutMs }).nodeSummary(nodeName, (chunk) => parser.push(chunk));
  return parser.end();
}
