import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import { disownRequest, growClaim, RequestKeptError } from '../../pkg/cache/grow-claim.ts';
import { isRefused } from '../../pkg/kube/errors.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { normal } from '../../pkg/model/decision.ts';
import { excerpt, messageOf } from '../../pkg/model/error-text.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { toBytes, type Quantity } from '../../pkg/model/quantity.ts';
import { PERSISTENT_VOLUME_CLAIMS } from '../../pkg/model/resources.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import { recordAnnotation, withGrowth } from './decide-record.ts';
import { sizeOf } from './decide-size.ts';
import type { Grow, GrowthAction } from './decide.ts';
import type { Memory } from './memory.ts';
import type { GrowthMetrics } from './metrics.ts';

export interface GrowthTools {
  readonly context: Context;
  readonly claims: CachedClient<Claim>;
  readonly memory: Memory;
  readonly metrics: GrowthMetrics;
}

/** The size and the record go in one write, so that no crash can leave a growth that the cooldown does not know of. */
async function growTo({ context, claims, memory, metrics }: GrowthTools, action: Grow, size: Quantity): Promise<void> {
  const { claim, usage, trigger, why } = action;
  const from = sizeOf(claim);
  const record = withGrowth(action.record, from, Number(toBytes(size)), usage, context.clock.now());
  const stored = await growClaim(claims, claim, size, recordAnnotation(record));
  const to = Number(toBytes(stored));
  // A record with another size than the claim's would be dropped, and the cooldown with it.
  memory.grown(keyOf(claim), { ...record, request: to });
  metrics.grown(trigger, Math.max(0, to - from));
  const message = `growing from ${(claim.capacity ?? claim.request).text} to ${stored.text}: ${why}`;
  context.recorder.event(normal(PERSISTENT_VOLUME_CLAIMS, claim, 'Autogrowing', message));
}

async function grow(tools: GrowthTools, action: Grow): Promise<void> {
  try {
    await growTo(tools, action, action.size).catch((error: unknown) => {
      if (!isRefused(error) || error instanceof RequestKeptError || !action.fallback) throw error;
      return growTo(tools, action, action.fallback);
    });
  } catch (error) {
    if (isRefused(error)) tools.memory.refused(keyOf(action.claim), excerpt(messageOf(error), 600));
    throw error;
  }
}

export async function applyGrowth(tools: GrowthTools, action: GrowthAction): Promise<void> {
  const { claims, memory } = tools;
  switch (action.kind) {
    case 'grow':
      return grow(tools, action);
    case 'disown-request':
      return disownRequest(claims, action.claim);
    case 'save-record': {
      const { claim, record } = action;
      await claims.patch(claim, { metadata: { annotations: recordAnnotation(record) } }).catch((error: unknown) => {
        if (!isRefused(error)) throw error;
      });
      return memory.saved(keyOf(claim), record);
    }
  }
}
