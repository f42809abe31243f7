import { SETTLED } from '../../pkg/model/decision.ts';
import { isDirectDisk, parseCsiDisk } from '../../pkg/model/disk.ts';
import type { PairDecision } from './actions.ts';
import { decideCsiDisk } from './decide-csi.ts';
import { decideDirectDisk } from './decide-in-tree.ts';
import type { AttachView, Pair } from './view.ts';

/** Decides one disk on one node. docs/safety.md states the guarantees that these rules keep. */
export function decidePair(view: AttachView, pair: Pair, now: number): PairDecision {
  const csi = parseCsiDisk(pair.disk);
  if (csi) return decideCsiDisk(view, pair, csi, now);
  return isDirectDisk(pair.disk) ? decideDirectDisk(view, pair, now) : SETTLED;
}
