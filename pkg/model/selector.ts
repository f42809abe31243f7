import type { LabelSelector, NodeSelector, StringMap } from './wire.ts';

interface Requirement {
  readonly key: string;
  readonly operator: string;
  readonly values?: readonly string[];
}

const integerOf = (text: string | undefined): bigint | undefined =>
  text && /^[+-]?\d+$/.test(text) ? BigInt(text) : undefined;

function meets(labels: StringMap, { key, operator, values = [] }: Requirement): boolean {
  const value = Object.hasOwn(labels, key) ? labels[key] : undefined;
  switch (operator) {
    case 'In':
      return value !== undefined && values.includes(value);
    case 'NotIn':
      return value === undefined || !values.includes(value);
    case 'Exists':
      return value !== undefined;
    case 'DoesNotExist':
      return value === undefined;
    case 'Gt':
    case 'Lt': {
      const [actual, bound] = [integerOf(value), integerOf(values[0])];
      return actual !== undefined && bound !== undefined && (operator === 'Gt' ? actual > bound : actual < bound);
    }
    default:
      return false;
  }
}

/** An absent or empty selector matches everything. An unknown operator matches nothing. */
export function matchesLabelSelector(selector: LabelSelector | undefined, labels: StringMap): boolean {
  const { matchLabels, matchExpressions } = selector ?? {};
  for (const key in matchLabels) if (labels[key] !== matchLabels[key]) return false;
  return matchExpressions?.every((requirement) => meets(labels, requirement)) ?? true;
}

/** Terms are alternatives; within a term every requirement must hold; an empty term matches nothing. */
export function matchesNodeSelector(
  selector: NodeSelector,
  node: { readonly name: string; readonly labels: StringMap },
): boolean {
  return selector.nodeSelectorTerms.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.length + matchFields.length > 0 &&
      matchExpressions.every((requirement) => meets(node.labels, requirement)) &&
      matchFields.every((requirement) => meets({ 'metadata.name': node.name }, requirement)),
  );
}
