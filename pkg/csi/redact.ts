/** Long secrets are looked for in pieces, which also finds one that the driver has cut short. */
const PIECE_LENGTH = 24;
/** Shorter encodings of a secret would match by chance. */
const SHORTEST_ENCODING = 4;
const MAX_SECRET_LENGTH = 64 * 1024;
const NAMED_ESCAPES: Readonly<Record<string, string>> = { '\n': 'n', '\r': 'r', '\t': 't', '\b': 'b', '\f': 'f' };

const hex = (code: number, digits: number): string => code.toString(16).padStart(digits, '0');
const BACKSLASHES = String.raw`(?:\\{1,4}|(?<=\\))`;

/** A pattern for one character: as it is, URL-encoded, or escaped as JSON, Go and protobuf do, perhaps repeatedly. */
function spellingsOf(character: string): string {
  const bytes = [...Buffer.from(character)];
  const units = character.split('').map((unit) => hex(unit.charCodeAt(0), 4));
  const literal = units.map((unit) => `\\u${unit}`).join('');
  if (/^[a-z0-9]$/i.test(character)) return character;
  const spellings = [
    bytes.map((byte) => `%(?:25)?${hex(byte, 2)}`).join(''),
    units.map((unit) => `${BACKSLASHES}u${unit}`).join(''),
    bytes.map((byte) => `${BACKSLASHES}(?:x${hex(byte, 2)}|${byte.toString(8).padStart(3, '0')})`).join(''),
    // A run of backslashes is matched as one, since trying each way to divide it would take exponential time.
    character === '\\' ? String.raw`\\*(?!\\)` : String.raw`\\{0,7}${literal}`,
  ];
  if (character in NAMED_ESCAPES) spellings.push(`${BACKSLASHES}${NAMED_ESCAPES[character] ?? ''}`);
  if (character === ' ') spellings.push(String.raw`\+`);
  return `(?:${spellings.join('|')})`;
}

/** The part of a base64 text that the secret alone determines, for each of the three offsets at which it can stand. */
function base64Forms(bytes: Buffer): string[] {
  return [0, 1, 2].flatMap((offset) => {
    const padded = Buffer.concat([Buffer.alloc(offset), bytes]);
    const [start, end] = [Math.ceil((offset * 4) / 3), Math.floor((padded.length * 4) / 3)];
    return (['base64', 'base64url'] as const).map((alphabet) => padded.toString(alphabet).slice(start, end));
  });
}

function formsOf(secret: string): string[] {
  const encoded = [secret, secret.trim()].flatMap((value) => {
    const bytes = Buffer.from(value);
    return [bytes.toString('base64'), bytes.toString('hex'), ...base64Forms(bytes)];
  });
  return [secret, secret.trim(), ...encoded.filter(({ length }) => length >= SHORTEST_ENCODING)].filter(Boolean);
}

function piecesOf(form: string): string[][] {
  const characters = Array.from(form);
  const pieces: string[][] = [];
  for (let start = 0; start < characters.length; start += PIECE_LENGTH) {
    const end = Math.min(start + PIECE_LENGTH, characters.length);
    pieces.push(characters.slice(Math.max(0, end - PIECE_LENGTH), end));
  }
  return pieces;
}

/** A driver may quote its request in an error, in any encoding, and errors go to logs, events and statuses. */
export function redact(text: string, secrets: readonly string[]): string {
  if (secrets.join('').length > MAX_SECRET_LENGTH) return '(withheld, since it may quote a Secret)';
  const isSecret = new Uint8Array(text.length);
  for (const piece of [...new Set(secrets.flatMap(formsOf))].flatMap(piecesOf)) {
    const pattern = new RegExp(piece.map(spellingsOf).join(''), 'gi');
    for (const { index, 0: match } of text.matchAll(pattern)) isSecret.fill(1, index, index + match.length);
  }
  const shown = (unit: string, index: number): string => {
    if (!isSecret[index]) return unit;
    return isSecret[index - 1] ? '' : '***';
  };
  return text.split('').map(shown).join('');
}
