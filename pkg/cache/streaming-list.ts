import type { Client, WatchEnding } from '../kube/client.ts';
import type { WatchEvent } from '../kube/watch-stream.ts';
import type { Kind } from '../model/kinds.ts';
import type { Meta } from '../model/meta.ts';
import type { WireObject } from '../model/wire.ts';
import type { Clock } from '../time/clock.ts';
import { childController, sleep } from '../time/waiting.ts';

const END_OF_LIST = 'k8s.io/initial-events-end';
/** A server or gateway that ignores the request for a list opens an ordinary watch, and never marks an end. */
const STALLED_AFTER_MS = 10_000;

export interface ListHandlers {
  item(wire: WireObject): void;
  /** The items were all the objects at this version. */
  end(version: string): void;
  /** A change after that version. */
  event(event: WatchEvent): void;
}

export interface OpenWatch {
  readonly connection: unknown;
  readonly ending: Promise<WatchEnding>;
}

/**
 * One request that gives a consistent list and goes on as its watch, so that the server builds no pages. Resolves at
 * the end of the list, and rejects if anything else comes first.
 */
export function streamList(
  { client, clock }: { client: Client; clock: Clock },
  kind: Kind<Meta>,
  on: ListHandlers,
  signal: AbortSignal,
): Promise<OpenWatch> {
  const request = childController(signal);
  const listing = childController(request.signal);
  let connection: unknown;
  let items = 0;
  let listed = false;
  return new Promise((resolve, reject) => {
    const event = ({ type, object }: WatchEvent): void => {
      if (listed) return on.event({ type, object });
      if (type === 'ADDED') {
        items++;
        return on.item(object);
      }
      const { annotations, resourceVersion } = object.metadata ?? {};
      if (type !== 'BOOKMARK' || annotations?.[END_OF_LIST] !== 'true' || !resourceVersion)
        throw new Error(`a ${type} event came before the end of the list`);
      on.end(resourceVersion);
      listed = true;
      listing.abort();
      resolve({ connection, ending });
    };
    const ending = client
      .with({ signal: request.signal })
      .watch(kind.resource, kind, 'list', { open: (opened) => (connection = opened), event })
      .finally(() => request.abort());
    ending.then(() => reject(new Error('the watch ended before its list did')), reject);

    void (async () => {
      for (let seen = -1; seen < items; await sleep(clock, STALLED_AFTER_MS, listing.signal)) seen = items;
      if (listing.signal.aborted) return;
      reject(new Error('the list has stalled'));
      request.abort();
    })();
  });
}
