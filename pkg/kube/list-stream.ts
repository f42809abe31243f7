import { isJsonObject, parseJson, type WireObject } from '../model/wire.ts';
import { MAX_WATCH_LINE_BYTES } from './watch-stream.ts';

export interface ListMeta {
  readonly resourceVersion: string;
  readonly continue?: string;
}

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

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
  readonly #mentioning: string | undefined;
  /** The reply without its items. */
  readonly #envelope: Buffer[] = [];
  /** Items that came before the list's metadata, as they do through a gateway that sorts keys. */
  readonly #early: WireObject[] = [];
  #item: Buffer[] = [];
  #pendingBytes = 0;
  #meta: ListMeta | undefined;
  #depth = 0;
  #inItems = false;
  #inString = false;
  #escaped = false;

  constructor(onItem: (item: WireObject, list: ListMeta) => void, mentioning?: string) {
    this.#onItem = onItem;
    this.#mentioning = mentioning;
  }

  push(chunk: Buffer): void {
    let start = 0;
    if (chunk.length === 0) return;
    for (let at = this.#nextBracket(chunk, 0); at < chunk.length; at = this.#nextBracket(chunk, at + 1)) {
      const byte = chunk[at];
      const opens = byte === OPEN_BRACE || byte === OPEN_BRACKET;
      const level = opens ? this.#depth++ : --this.#depth;
      if (level === 1 && (byte === OPEN_BRACKET || byte === CLOSE_BRACKET)) {
        this.#inItems = opens;
        if (opens) {
          this.#envelope.push(chunk.subarray(start, at + 1));
          this.#meta = metaIn(`${Buffer.concat(this.#envelope).toString()}]}`);
        }
        start = at;
      } else if (level === 2 && this.#inItems) {
        if (opens) start = at;
        else this.#finishItem(chunk, start, at + 1);
      }
    }
    if (this.#inItems && this.#depth <= 2) return;
    (this.#inItems ? this.#item : this.#envelope).push(chunk.subarray(start));
    this.#pendingBytes += chunk.length - start;
    if (this.#pendingBytes > MAX_WATCH_LINE_BYTES)
      throw new Error(`an object is longer than the limit of ${MAX_WATCH_LINE_BYTES} bytes`);
  }

  /** Throws unless the reply was a whole list. */
  end(): ListMeta {
    const meta = metaIn(Buffer.concat(this.#envelope).toString());
    if (!meta) throw new Error('the reply is not a list');
    for (const item of this.#early) this.#onItem(item, meta);
    return meta;
  }

  /** The position of the next bracket or brace outside a string, or the chunk's length. */
  #nextBracket(chunk: Buffer, from: number): number {
    const { length } = chunk;
    let inString = this.#inString;
    let at = this.#escaped ? from + 1 : from;
    for (; at < length; at++) {
      const byte = chunk[at];
      if (byte === QUOTE) inString = !inString;
      else if (inString) at += byte === BACKSLASH ? 1 : 0;
      else if (byte === OPEN_BRACE || byte === CLOSE_BRACE || byte === OPEN_BRACKET || byte === CLOSE_BRACKET) break;
    }
    this.#inString = inString;
    this.#escaped = at > length;
    return at;
  }

  #finishItem(chunk: Buffer, start: number, end: number): void {
    const bytes = Buffer.concat([...this.#item, chunk.subarray(start, end)]);
    this.#item = [];
    this.#pendingBytes = 0;
    if (this.#mentioning && !bytes.includes(this.#mentioning)) return;
    const item = parseJson(bytes.toString());
    if (!isJsonObject(item)) throw new Error('an item of the list is not a JSON object');
    if (this.#meta) this.#onItem(item, this.#meta);
    else this.#early.push(item);
  }
}
