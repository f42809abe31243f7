const QUOTE = 0x22;
const BACKSLASH = 0x5c;
const OPEN_BRACKET = 0x5b;
const CLOSE_BRACKET = 0x5d;
const OPEN_BRACE = 0x7b;
const CLOSE_BRACE = 0x7d;

export interface ItemHandlers {
  /** The most that is held at once: of one item, or of all that surrounds the items. */
  readonly maxBytes: number;
  /** How many objects enclose the arrays. 1 if absent. */
  readonly depth?: number;
  /** An array begins. */
  readonly onArray?: () => void;
  readonly onItem: (json: Buffer) => void;
}

/** Cuts a JSON object, as it arrives, into the items of its arrays and the envelope that is left. It validates nothing. */
export class ItemSplitter {
  readonly #handlers: ItemHandlers;
  readonly #envelope: Buffer[] = [];
  #envelopeBytes = 0;
  #item: Buffer[] = [];
  #itemBytes = 0;
  #depth = 0;
  #inItems = false;
  #inString = false;
  #escaped = false;

  constructor(handlers: ItemHandlers) {
    this.#handlers = handlers;
  }

  /** What has arrived, without the items. */
  get envelope(): string {
    return Buffer.concat(this.#envelope).toString();
  }

  push(chunk: Buffer): void {
    const { depth = 1 } = this.#handlers;
    let start = 0;
    if (chunk.length === 0) return;
    for (let at = this.#nextBracket(chunk, 0); at < chunk.length; at = this.#nextBracket(chunk, at + 1)) {
      const byte = chunk[at];
      const opens = byte === OPEN_BRACE || byte === OPEN_BRACKET;
      const level = opens ? this.#depth++ : --this.#depth;
      if (level === depth && (byte === OPEN_BRACKET || byte === CLOSE_BRACKET)) {
        this.#inItems = opens;
        if (opens) {
          this.#addToEnvelope(chunk.subarray(start, at + 1));
          this.#handlers.onArray?.();
        }
        start = at;
      } else if (level === depth + 1 && this.#inItems) {
        if (opens) start = at;
        else this.#finishItem(chunk.subarray(start, at + 1));
      }
    }
    if (!this.#inItems) this.#addToEnvelope(chunk.subarray(start));
    else if (this.#depth > depth + 1) this.#addToItem(chunk.subarray(start));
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

  #addToEnvelope(piece: Buffer): void {
    this.#envelope.push(piece);
    this.#checkLength((this.#envelopeBytes += piece.length));
  }

  #addToItem(piece: Buffer): void {
    this.#item.push(piece);
    this.#checkLength((this.#itemBytes += piece.length));
  }

  #checkLength(bytes: number): void {
    const { maxBytes } = this.#handlers;
    if (bytes > maxBytes) throw new Error(`an object is longer than the limit of ${maxBytes} bytes`);
  }

  #finishItem(last: Buffer): void {
    const json = this.#item.length ? Buffer.concat([...this.#item, last]) : last;
    this.#item = [];
    this.#itemBytes = 0;
    this.#handlers.onItem(json);
  }
}
