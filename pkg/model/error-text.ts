export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join('; ');
  return typeof error === 'object' && error !== null && 'message' in error ? String(error.message) : String(error);
}

/**
 * Printable text of at most this many bytes, for where others' text outlives its object: events, labels and logs.
 * It is a copy, since a slice of a string keeps all of that string in memory.
 */
export function excerpt(text: string, maxBytes: number): string {
  const bytes = Buffer.from(printable(text.slice(0, maxBytes))).subarray(0, maxBytes);
  // A streaming decoder leaves out a character that the cut has split.
  return new TextDecoder().decode(bytes, { stream: true });
}

/** Text that is safe to print on one line of a terminal: control and direction characters are written as escapes. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Zl}\p{Zp}\u202a-\u202e\u2066-\u2069]/gu, (character) =>
    character === '\n' ? '\\n' : `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
