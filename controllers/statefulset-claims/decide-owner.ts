import type { Claim } from '../../pkg/model/claim.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Index, Reader } from '../../pkg/model/reader.ts';
import { matchesLabelSelector } from '../../pkg/model/selector.ts';
import type { ClaimTemplate, StatefulSet } from '../../pkg/model/stateful-set.ts';

/** A set's claim is named `<template>-<set>-<ordinal>`. Its stem is its key without the ordinal. */
const NUMBERED = /^(.+)-(0|[1-9]\d*)$/;

const stemOf = (set: StatefulSet, template: ClaimTemplate): string => `${set.namespace}/${template.name}-${set.name}`;
export const claimsByStem = (claim: Claim): string | undefined => NUMBERED.exec(keyOf(claim))?.[1];
export const stemsOf = (set: StatefulSet): string[] => set.templates.map((template) => stemOf(set, template));
export const setsByStem: Index<StatefulSet> = stemsOf;

/** A template whose claims could have this name. `data-a` of set `b` and `data` of set `a-b` both make `data-a-b-0`. */
export interface Candidate {
  readonly set: StatefulSet;
  readonly template: ClaimTemplate;
}

export function candidatesFor(sets: Reader<StatefulSet>, claim: Claim): Candidate[] {
  const stem = claimsByStem(claim);
  if (stem === undefined) return [];
  return sets.by(setsByStem, stem).flatMap((set) => {
    // Of two templates with one name, Kubernetes uses the last.
    const template = set.templates.findLast((each) => stemOf(set, each) === stem);
    return template ? { set, template } : [];
  });
}

/** Kubernetes copies only a selector's matchLabels to the claims, so a label that is absent says nothing. */
function labelsSay({ selector }: StatefulSet, { labels }: Claim): 'own' | 'other' | 'nothing' {
  const exact = Object.entries(selector.matchLabels ?? {}).map(([key, value]) => ({
    key,
    operator: 'In',
    values: [value],
  }));
  const isPresent = ({ key }: { key: string }): boolean => Object.hasOwn(labels, key);
  const matchExpressions = [...exact, ...(selector.matchExpressions ?? [])].filter(isPresent);
  if (!matchesLabelSelector({ matchExpressions }, labels)) return 'other';
  return matchExpressions.length > 0 && exact.every(isPresent) ? 'own' : 'nothing';
}

export function ownerAmong(candidates: readonly Candidate[], claim: Claim): Candidate | undefined {
  const [only, rival] = candidates;
  if (!rival) return only && labelsSay(only.set, claim) !== 'other' ? only : undefined;
  const [owner, second] = candidates.filter(({ set }) => labelsSay(set, claim) === 'own');
  return second ? undefined : owner;
}

/** Whether a replica that the set wants now would mount the claim. */
export function isMountedBy({ firstOrdinal, replicas }: StatefulSet, { name }: Claim): boolean {
  const ordinal = Number(NUMBERED.exec(name)?.[2]);
  return firstOrdinal <= ordinal && ordinal < firstOrdinal + replicas;
}
