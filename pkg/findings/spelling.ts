const MOST_EDITS = 2;
/** A tenant chooses some of these names, and the comparison is quadratic in their length. */
const LONGEST_NAME = 253;

function editDistance(a: string, b: string): number {
  let row = Array.from({ length: b.length + 1 }, (_, index) => index);
  for (let i = 0; i < a.length; i++) {
    const next = [i + 1];
    for (let j = 0; j < b.length; j++)
      next.push(Math.min((row[j] ?? 0) + Number(a[i] !== b[j]), (row[j + 1] ?? 0) + 1, (next[j] ?? 0) + 1));
    row = next;
  }
  return row[b.length] ?? 0;
}

/** A remark to append, if one of these objects has nearly this name. */
export function didYouMean(name: string, objects: Iterable<{ readonly name: string }>): string {
  if (name.length > LONGEST_NAME) return '';
  const [best] = [...objects]
    .filter((other) => other.name !== name && Math.abs(other.name.length - name.length) <= MOST_EDITS)
    .map((other) => ({ name: other.name, edits: editDistance(name, other.name) }))
    .sort((a, b) => a.edits - b.edits);
  // Any two short names are within a few edits of each other.
  return best && best.edits <= Math.min(MOST_EDITS, name.length / 2 - 1) ? ` (did you mean ${best.name}?)` : '';
}
