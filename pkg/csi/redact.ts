/** Long secrets are looked for in pieces, which also finds one that the driver has cut short. */
const PIECE_LENGTH = 24;
/** Shorter encodings of a secret would match by chance. */
const SHORTEST_ENCODING = 4;
const MAX_SECRET_LENGTH = 64 * 1024;
/** No event or status shows more of an error than its start. */
const MAX_TEXT_BYTES = 8192;
/** Where a text is cut, this much of its end may be the start of a piece, even in the longest escapes. */
const CUT_PIECE_BYTES = PIECE_LENGTH * 12;
const MAX_ESCAPE_DEPTH = 3;

/** A text as bytes, one to a character, with the place in the original at which each begins. */
interface Reading {
  readonly bytes: string;
  /** It has one more entry, for the end. */
  readonly places: readonly number[];
}

const toBytes = (text: string): string => Buffer.from(text).toString('latin1');
/** Drivers change the case of hex, a URL's query has `+` for a space, and base64url has `-` and `_` for `+` and `/`. */
const fold = (bytes: string): string =>
  bytes.replaceAll(' ', '+').replaceAll('-', '+').replaceAll('_', '/').toLowerCase();

const NAMED: Readonly<Record<string, string>> = { n: '\n', r: '\r', t: '\t', b: '\b', f: '\f' };

/** The escapes of JSON, Go and protobuf. */
function fromBackslashes(escape: string): string {
  const body = escape.slice(1);
  if (body.length === 1) return NAMED[body] ?? body;
  if (body.startsWith('u')) return toBytes(JSON.parse(`"${escape}"`) as string);
  return String.fromCharCode(body.startsWith('x') ? parseInt(body.slice(1), 16) : parseInt(body, 8));
}

const ESCAPES: readonly (readonly [RegExp, (escape: string) => string])[] = [
  [/%[\da-fA-F]{2}/g, (escape) => String.fromCharCode(parseInt(escape.slice(1), 16))],
  [
    /\\(?:u[dD][89abAB][\da-fA-F]{2}\\u[\da-fA-F]{4}|u[\da-fA-F]{4}|x[\da-fA-F]{2}|[0-3][0-7]{2}|[^])/g,
    fromBackslashes,
  ],
];

function unescaped(reading: Reading, [pattern, decode]: (typeof ESCAPES)[number]): Reading {
  const places: number[] = [];
  let copied = 0;
  const bytes = reading.bytes.replace(pattern, (escape, at: number) => {
    const decoded = decode(escape);
    places.push(...reading.places.slice(copied, at), ...Array.from(decoded, () => reading.places[at] ?? 0));
    copied = at + escape.length;
    return decoded;
  });
  return { bytes, places: [...places, ...reading.places.slice(copied)] };
}

/** Every way to read the text, since nothing tells which of its escapes are a secret's own characters. */
function readingsOf(reading: Reading, depth = MAX_ESCAPE_DEPTH): Reading[] {
  const deeper = depth ? ESCAPES.map((kind) => unescaped(reading, kind)) : [];
  return [reading, ...deeper.flatMap((each) => (each.bytes === reading.bytes ? [] : readingsOf(each, depth - 1)))];
}

/** The part of a base64 text that the secret alone determines, for each of the three offsets at which it can stand. */
function base64Forms(bytes: Buffer): string[] {
  return [0, 1, 2].map((offset) => {
    const padded = Buffer.concat([Buffer.alloc(offset), bytes]);
    const [start, end] = [Math.ceil((offset * 4) / 3), Math.floor((padded.length * 4) / 3)];
    return padded.toString('base64').slice(start, end);
  });
}

function formsOf(secret: string): string[] {
  const trimmed = secret.trim();
  // The pieces of a long secret are found with or without the newline that ends its file.
  return [...new Set(trimmed.length < PIECE_LENGTH ? [secret, trimmed] : [trimmed])].flatMap((value) => {
    const bytes = Buffer.from(value);
    const encoded = [bytes.toString('base64'), bytes.toString('hex'), ...base64Forms(bytes)];
    return [bytes.toString('latin1'), ...encoded.filter(({ length }) => length >= SHORTEST_ENCODING)];
  });
}

/** The places in the original at which each piece stands, by its folded text. */
function piecesOf(readings: readonly Reading[]): Map<string, [start: number, end: number][]> {
  const pieces = new Map<string, [number, number][]>();
  for (const { bytes, places } of readings) {
    for (let at = 0; at + PIECE_LENGTH <= bytes.length; at++) {
      const piece = bytes.slice(at, at + PIECE_LENGTH);
      const found = pieces.get(piece) ?? [];
      found.push([places[at] ?? 0, places[at + PIECE_LENGTH] ?? 0]);
      pieces.set(piece, found);
    }
  }
  return pieces;
}

/**
 * A driver may quote its request in an error, in any encoding, and errors go to logs, events and statuses. The error
 * is indexed and the secrets are only looked up, so that a large Secret costs next to nothing.
 */
export function redact(text: string, secrets: readonly string[]): string {
  if (secrets.join('').length > MAX_SECRET_LENGTH) return '(withheld, since it may quote a Secret)';
  const bytes = toBytes(text.slice(0, MAX_TEXT_BYTES)).slice(0, MAX_TEXT_BYTES);
  const isSecret = new Uint8Array(bytes.length);
  if (secrets.length && bytes.length === MAX_TEXT_BYTES) isSecret.fill(1, -CUT_PIECE_BYTES);
  const original = { bytes, places: Array.from({ length: bytes.length + 1 }, (_, at) => at) };
  const readings = readingsOf(original).map((reading) => ({ ...reading, bytes: fold(reading.bytes) }));
  const pieces = piecesOf(readings);
  // No form of a secret is shorter than the secret, so a short text holds none of a long one.
  const candidates = secrets.filter((secret) => pieces.size > 0 || secret.trim().length < PIECE_LENGTH);
  for (const form of candidates.flatMap(formsOf).filter(Boolean).map(fold)) {
    if (form.length < PIECE_LENGTH) {
      for (const { bytes: read, places } of readings)
        for (let at = read.indexOf(form); at >= 0; at = read.indexOf(form, at + 1))
          isSecret.fill(1, places[at], places[at + form.length]);
      continue;
    }
    for (let end = PIECE_LENGTH; end < form.length + PIECE_LENGTH; end += PIECE_LENGTH) {
      const piece = form.slice(Math.min(end, form.length) - PIECE_LENGTH, end);
      for (const [from, to] of pieces.get(piece) ?? []) isSecret.fill(1, from, to);
      // A secret may repeat itself, and an error too.
      pieces.delete(piece);
    }
  }
  const shown = (byte: string, at: number): string => {
    if (!isSecret[at]) return byte;
    return isSecret[at - 1] ? '' : '***';
  };
  return Buffer.from(Array.from(bytes, shown).join(''), 'latin1').toString();
}
