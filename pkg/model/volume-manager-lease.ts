import { createHash } from 'node:crypto';
import { PRODUCT } from './names.ts';

/** The name of the Lease of a node's volume manager. A long node name is hashed, to stay within the limit on names. */
export function volumeManagerLease(node: string): string {
  return `${PRODUCT}-volume-manager-${node.length > 200 ? createHash('sha256').update(node).digest('hex') : node}`;
}
