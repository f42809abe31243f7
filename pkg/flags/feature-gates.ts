import { messageOf } from '../model/error-text.ts';
import { boolean, type FlagTable } from './flags.ts';

const HONOURED = [
  'VolumeAttributesClass',
  'PersistentVolumeClaimUnusedSinceTime',
  'Topology',
  'CrossNamespaceVolumeDataSource',
] as const;

export interface FeatureGates {
  readonly set: Partial<Record<(typeof HONOURED)[number], boolean>>;
  /** The names of the others, which change nothing. */
  readonly ignored: readonly string[];
}

/** Reads `A=true,B=false`. Unknown names pass, since the list is often another program's. */
function featureGates(given: string): FeatureGates {
  const set: FeatureGates['set'] = {};
  const ignored: string[] = [];
  for (const item of given.split(',')) {
    const [name = '', value = ''] = item.split('=').map((part) => part.trim());
    const gate = HONOURED.find((each) => each === name);
    try {
      if (gate) set[gate] = boolean(value);
      else if (name) ignored.push(name);
    } catch (cause) {
      throw new Error(`${name}: ${messageOf(cause)}`, { cause });
    }
  }
  return { set, ignored };
}

/** In Go the lists of a repeated `--feature-gates` add up. Our parser takes the last, so this puts them all in a last one. */
export function withGatesJoined(argv: readonly string[]): readonly string[] {
  const lists = argv.flatMap((word, index) => {
    const match = /^--?feature-gates(?:=(.*))?$/s.exec(word);
    return match ? (match[1] ?? argv[index + 1] ?? '') : [];
  });
  return lists.length > 1 ? [...argv, `--feature-gates=${lists.join()}`] : argv;
}

export const GATES = {
  'feature-gates': {
    describe:
      'VolumeAttributesClass, Topology and PersistentVolumeClaimUnusedSinceTime are honoured, as Name=true or Name=false',
    parse: featureGates,
    default: '',
  },
} as const satisfies FlagTable;
