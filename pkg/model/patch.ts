import type { WireClaim } from './wire.ts';

/** A JSON merge patch of an API type: any field may be left out, null removes one, and a list is replaced whole. */
export type Patch<W> = W extends readonly (infer Item)[]
  ? readonly Item[]
  : W extends object
    ? { readonly [Field in keyof W]?: Patch<W[Field]> | null }
    : W;

/**
 * Refuses, at any depth, a field that the API type lacks. The server would drop it without a word, and TypeScript's own
 * check sees only literals that are written in place.
 */
export type Checked<Given, Shape> = Given extends readonly unknown[]
  ? Given
  : Given extends object
    ? { [Field in keyof Given]: Field extends keyof Shape ? Checked<Given[Field], NonNullable<Shape[Field]>> : never }
    : Given;

export type ClaimStatusPatch = NonNullable<Patch<WireClaim>['status']>;
