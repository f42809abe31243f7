import { commandOf, type Pod } from '../../pkg/model/pod.ts';
import { backoffDelay } from '../../pkg/time/backoff.ts';
import type { Clock } from '../../pkg/time/clock.ts';
import { namespaceOf, templateOf, type Recyclers } from './recycler-pod.ts';
import type { BinderView } from './view.ts';

const BACKOFF = { initialMs: 10_000, maxMs: 600_000 };

/** What a running binder knows of recycler pods: its settings, the pods that it started, and their failures. */
export class RecyclerRuns implements NonNullable<BinderView['recyclerRuns']> {
  readonly #clock: Clock;
  readonly #namespaces: readonly string[];
  readonly #commands: readonly string[];
  /** By volume name. A webhook may have rewritten the command of these. */
  readonly #startedUids = new Map<string, string | undefined>();
  readonly #failures = new Map<string, { count: number; retryAt: number }>();

  constructor(clock: Clock, { nfs, hostPath }: Recyclers) {
    this.#clock = clock;
    this.#namespaces = [nfs, hostPath].map(namespaceOf);
    this.#commands = [nfs, hostPath].map(templateOf).map(commandOf);
  }

  isInRecyclerNamespace({ namespace }: Pod): boolean {
    return this.#namespaces.includes(namespace);
  }

  runsRecycler({ uid, recycler }: Pod): boolean {
    if (!recycler) return false;
    return this.#startedUids.get(recycler.volumeName) === uid || this.#commands.includes(recycler.command);
  }

  retryAt(volumeName: string): number | undefined {
    return this.#failures.get(volumeName)?.retryAt;
  }

  started(volumeName: string, podUid: string | undefined): void {
    this.#startedUids.set(volumeName, podUid);
  }

  failed(volumeName: string): void {
    const count = (this.#failures.get(volumeName)?.count ?? 0) + 1;
    const retryAt = this.#clock.now() + backoffDelay(BACKOFF, count, this.#clock.random());
    this.#failures.set(volumeName, { count, retryAt });
  }

  forget(volumeName: string): void {
    this.#failures.delete(volumeName);
    this.#startedUids.delete(volumeName);
  }
}
