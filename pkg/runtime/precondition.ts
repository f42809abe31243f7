import type { InformerServices } from '../cache/informer.ts';
import { messageOf } from '../model/error-text.ts';
import type { Obstacle } from '../model/leader-lease.ts';
import type { StringMap } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';

export interface CheckServices extends InformerServices {
  /** Ends a check early. Its answer is then dropped. */
  readonly signal?: AbortSignal;
}

export interface UpkeepServices extends InformerServices {
  readonly signal: AbortSignal;
  /** Whether this replica leads, or could if the Lease were free. */
  readonly couldWork: () => boolean;
}

/** Something that must hold, besides the Lease, for a controller to write. */
export interface Precondition {
  /** Rejects if it cannot tell. */
  check(services: CheckServices): Promise<Obstacle | undefined>;
  /** Checked throughout a term, and not only before it. */
  readonly isContinuous?: boolean;
  /** Not checked until the caches are filled. */
  readonly needsCaches?: boolean;
  /** For one that runs out with time. Asked just before each write. Once it is false, `check` must find an obstacle. */
  holds?(clock: Clock): boolean;
  /** Runs on every replica and in every state, until the signal is aborted. Never rejects. */
  keepUp?(services: UpkeepServices): Promise<void>;
  /** What the leader writes on its Lease with each renewal. */
  annotations?(): StringMap;
}

const CHECK_TIMEOUT_MS = 10_000;

/** Never rejects: a check that cannot tell is the obstacle `CheckFailed`. */
export async function firstObstacle(
  preconditions: readonly Precondition[],
  services: CheckServices,
): Promise<Obstacle | undefined> {
  const client = services.client.with({ signal: services.signal, timeoutMs: CHECK_TIMEOUT_MS });
  try {
    for (const precondition of preconditions) {
      const obstacle = await precondition.check({ ...services, client });
      if (obstacle) return obstacle;
    }
    return undefined;
  } catch (error) {
    return { reason: 'CheckFailed', why: `cannot check for other writers: ${messageOf(error)}` };
  }
}
