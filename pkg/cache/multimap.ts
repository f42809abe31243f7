import { NONE } from '../model/intern.ts';

/** Sets of strings by key. Most keys have one member, which is stored bare because a Set costs 200 bytes. */
export class MultiMap {
  readonly #entries = new Map<string, string | Set<string>>();

  add(key: string, member: string): void {
    const known = this.#entries.get(key);
    if (known === undefined) this.#entries.set(key, member);
    else if (typeof known !== 'string') known.add(member);
    else if (known !== member) this.#entries.set(key, new Set([known, member]));
  }

  /** Whether it was a member. */
  delete(key: string, member: string): boolean {
    const known = this.#entries.get(key);
    const found = typeof known === 'object' ? known.delete(member) : known === member;
    if (found && (typeof known !== 'object' || known.size === 0)) this.#entries.delete(key);
    return found;
  }

  get(key: string): Iterable<string> {
    const known = this.#entries.get(key);
    return typeof known === 'string' ? [known] : (known ?? NONE);
  }
}
