const UNIT_MS: Readonly<Record<string, number>> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
};
const MAX_LENGTH = 128;
/** Go keeps a duration in 64 bits of nanoseconds. */
const MAX_MS = 2 ** 63 / 1e6;

/** Reads a duration as Go writes it (`500ms`, `1h30m`, `0`) into milliseconds. */
export function parseDuration(text: string): number {
  const invalid = (): Error =>
    new Error(`${JSON.stringify(text.slice(0, MAX_LENGTH))} is not a duration, such as 500ms, 30s or 1h30m`);
  const body = text.replace(/^[+-]/, '');
  if (body === '0') return 0;
  if (!body || body.length > MAX_LENGTH) throw invalid();
  const term = /(\d+\.?\d*|\.\d+)(ns|[uµμ]s|ms|s|m|h)/y;
  let total = 0;
  while (term.lastIndex < body.length) {
    const [, amount, unit = ''] = term.exec(body) ?? [];
    const scale = UNIT_MS[unit];
    if (scale === undefined) throw invalid();
    total += Number(amount) * scale;
  }
  if (total > MAX_MS) throw invalid();
  return text.startsWith('-') && total ? -total : total;
}

/** Writes milliseconds in a form that `parseDuration` and Go read: `1h30m`, `2.5s`, `500ms`. */
export function formatDuration(duration: number): string {
  if (duration < 0) return `-${formatDuration(-duration)}`;
  const ms = Math.round(duration);
  if (ms < 1000) return ms ? `${ms}ms` : '0s';
  const parts = { h: Math.floor(ms / 3_600_000), m: Math.floor(ms / 60_000) % 60, s: (ms % 60_000) / 1000 };
  return Object.entries(parts)
    .map(([unit, amount]) => (amount ? `${amount}${unit}` : ''))
    .join('');
}

/** How long ago, or how far off, to the precision that a reader cares about. */
export function formatAge(ms: number): string {
  const unit = ms < 3_600_000 ? 1000 : 60_000;
  return ms < 172_800_000
    ? formatDuration(Math.max(0, Math.floor(ms / unit) * unit))
    : `${Math.floor(ms / 86_400_000)}d`;
}
