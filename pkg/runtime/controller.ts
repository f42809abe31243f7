import type { CachedClient } from '../cache/cached-client.ts';
import type { Client } from '../kube/client.ts';
import type { Action, Decision, Recorder } from '../model/decision.ts';
import type { Kind } from '../model/kinds.ts';
import type { LeaderSettings } from '../model/leader-lease.ts';
import type { Meta } from '../model/meta.ts';
import type { Index } from '../model/reader.ts';
import type { Logger } from '../observability/log.ts';
import type { Metrics } from '../observability/metrics.ts';
import type { Clock } from '../time/clock.ts';
import type { Precondition } from './precondition.ts';
import type { Loop, LoopSpec } from './loop.ts';

/** What a controller is given for one term as leader. Nothing made from it outlives the term. */
export interface Context {
  readonly clock: Clock;
  readonly log: Logger;
  readonly metrics: Metrics;
  /** Aborted when the controller must wind down. Long calls that are not API requests end on it. */
  readonly signal: AbortSignal;
  /** For objects that are not cached. Its writes stop with the Lease. */
  readonly client: Client;
  readonly dryRun: boolean;
  /** When this process last saw an etcd restore, by the monotonic clock. */
  readonly restoredAt?: number;
  /** Throws unless this process may write now. Call it just before any effect outside the API, such as a CSI call. */
  readonly assertLeading: () => void;
  readonly recorder: Recorder;
  /** The controllers of the whole installation, in this process and in others. */
  readonly installed?: readonly string[];
  /**
   * Ends the term because another program writes the same fields, and returns what an operator must do to resume.
   * Only for a controller that `standsDown`.
   */
  readonly standDown?: (why: string) => string;
  /** The cache of one of the controller's `watches`. */
  cachedClient<T extends Meta>(kind: Kind<T>): CachedClient<T>;
  /**
   * The same cache, for one write that must not land after another process has become the leader. `check` runs each time the write is about to
   * leave the process, and stops it by throwing. The server is given a deadline that ends before the Lease can pass on.
   */
  withLeaseDeadline<T extends Meta>(kind: Kind<T>, check: () => void): CachedClient<T>;
  /** If this is true when the term ends, the Lease is left to expire, so that no successor starts while a write can still land. */
  keepLeaseWhile(hasUncertainWrites: () => boolean): void;
  /** Runs the task at a shutdown, once the loops have ended: for a last step that must not be left to another program. */
  finishWith(task: () => Promise<unknown>): void;
  /**
   * For what no watch reports, such as a driver's list of volumes. Runs the task now and after each pause, until the
   * term ends. The task only reads and adds keys to loops. A failure is logged as "cannot `what`".
   */
  every(periodMs: number, what: string, task: () => Promise<unknown>): void;
  loop<A extends Action, D extends Decision<A> = Decision<A>>(spec: LoopSpec<A, D>): Loop<A>;
}

export interface Controller {
  readonly name: string;
  readonly leaseName: string;
  /**
   * Names only its host as the Lease's holder, for another program that looks for that. Elsewhere the holder has a
   * random suffix, because pods on the host network share a host name, and a sidecar would take our Lease for its own.
   */
  readonly holdsLeaseAsHost?: boolean;
  /** Holds its Lease even where leader election is off, because nothing else keeps two of it apart. */
  readonly alwaysElects?: boolean;
  /** Published on its Lease, for `explain`. */
  readonly settings?: LeaderSettings;
  readonly preconditions?: readonly Precondition[];
  /** The controller that finishes what this one begins. This one leads only while that one writes in the same process. */
  readonly dependsOn?: string;
  /** When it sees another writer it stops until an operator resumes it, instead of only raising the alarm. */
  readonly standsDown?: boolean;
  /** The component that its events name. */
  readonly eventSource: string;
  readonly watches: readonly Kind<Meta>[];
  /** Called once, on a standby too. An index that is not built here is built when it is first read, which holds up a new leader. */
  prepare?(buildIndexes: <T extends Meta>(kind: Kind<T>, indexes: readonly Index<T>[]) => void): void;
  /** Called at the start of each term with current caches. It makes its loops, subscribes, and adds its backlog. */
  start(context: Context): void;
}

export const ownLease = (controller: string): string => `volume-controllers-${controller}`;
