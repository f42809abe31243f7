import { isJsonObject, parseJson, type WireObject } from '../model/wire.ts';
import { ItemSplitter } from './item-splitter.ts';
import { MAX_WATCH_LINE_BYTES } from './watch-stream.ts';

export interface ListMeta {
  readonly resourceVersion: string;
  readonly continue?: string;
}

function metaIn(envelope: string): ListMeta | undefined {
  const list = parseJson(envelope);
  return isJsonObject(list) && isJsonObject(list.metadata) && typeof list.metadata.resourceVersion === 'string'
    ? (list.metadata as unknown as ListMeta)
    : undefined;
}

/**
 * Reads a list reply as it arrives, one item at a time. A page that is parsed whole stays alive long enough to reach
 * the old heap, and a few such pages cost more memory than the cache that they fill.
 */
export class ListParser {
  readonly #onItem: (item: WireObject, list: ListMeta) => void;
  readonly #mentioning: readonly string[];
  readonly #splitter = new ItemSplitter({
    maxBytes: MAX_WATCH_LINE_BYTES,
    onArray: (): void => {
      this.#meta = metaIn(`${this.#splitter.envelope}]}`);
    },
    onItem: (json) => this.#parseItem(json),
  });
  /** Items that came before the list's metadata, as they do through a gateway that sorts keys. */
  readonly #early: WireObject[] = [];
  #meta: ListMeta | undefined;

  constructor(onItem: (item: WireObject, list: ListMeta) => void, mentioning: string | readonly string[] = []) {
    this.#onItem = onItem;
    this.#mentioning = [mentioning].flat();
  }

  push(chunk: Buffer): void {
    this.#splitter.push(chunk);
  }

  /** Throws unless the reply was a whole list. */
  end(): ListMeta {
    const meta = metaIn(this.#splitter.envelope);
    if (!meta) throw new Error('the reply is not a list');
    for (const item of this.#early) this.#onItem(item, meta);
    return meta;
  }

  #parseItem(json: Buffer): void {
    if (this.#mentioning.length && !this.#mentioning.some((text) => json.includes(text))) return;
    const item = parseJson(json.toString());
    if (!isJsonObject(item)) throw new Error('an item of the list is not a JSON object');
    if (this.#meta) this.#onItem(item, this.#meta);
    else this.#early.push(item);
  }
}
