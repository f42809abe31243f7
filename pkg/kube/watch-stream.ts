import { isJsonObject, parseJson, type WireObject } from '../model/wire.ts';

export interface WatchEvent {
  readonly type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK' | 'ERROR';
  readonly object: WireObject;
}

/** etcd stores no object above 1.5 MiB by default; JSON escapes can make it six times as long. */
export const MAX_WATCH_LINE_BYTES = 16 * 1024 * 1024;

const TYPES = new Set<unknown>(['ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK', 'ERROR']);
const NEWLINE = 0x0a;

/** The stream cannot be read on from here; only a fresh list can show what was missed. */
export class WatchStreamError extends Error {}

function parseEvent(line: string): WatchEvent {
  const event = parseJson(line);
  if (!isJsonObject(event) || !TYPES.has(event.type) || !isJsonObject(event.object))
    throw new WatchStreamError('a line of the watch is not a watch event');
  return event as unknown as WatchEvent;
}

/** Returns a function that takes the chunks of a watch, cut anywhere, and calls back for each whole event. */
export function watchParser(
  onEvent: (event: WatchEvent) => void,
  maxLineBytes = MAX_WATCH_LINE_BYTES,
): (chunk: Buffer) => void {
  let pieces: Buffer[] = [];
  let length = 0;
  return (chunk) => {
    for (let start = 0; start < chunk.length;) {
      const newline = chunk.indexOf(NEWLINE, start);
      length += (newline < 0 ? chunk.length : newline) - start;
      if (length > maxLineBytes)
        throw new WatchStreamError(`a line of the watch is longer than the limit of ${maxLineBytes} bytes`);
      if (newline < 0) {
        pieces.push(chunk.subarray(start));
        return;
      }
      const line = Buffer.concat([...pieces, chunk.subarray(start, newline)]).toString();
      pieces = [];
      length = 0;
      start = newline + 1;
      if (line.trim()) onEvent(parseEvent(line));
    }
  };
}
