import type { Decision } from '../../pkg/model/decision.ts';
import { attachmentsByNode } from '../../pkg/model/indexes.ts';
import type { NodeAction } from './node-status.ts';
import type { AttachView } from './view.ts';

const LINGER_MS = 200;
/** An attach that is older than this is slow, and not worth waiting for. Creation times are in whole seconds. */
const YOUNG_MS = 3000;

/** Holds a node's additions for a moment while more of its attaches are about to complete, so that one write reports them all. */
export function lingering(view: AttachView) {
  const deadlines = new Map<string, number>();
  return (name: string, decision: Decision<NodeAction, never>, now: number): Decision<NodeAction, 'Attaching'> => {
    const until = deadlines.get(name) ?? now + LINGER_MS;
    const moreComing = (): boolean =>
      view.attachments
        .by(attachmentsByNode, name)
        .some(
          (each) =>
            !each.attached &&
            each.attachError === undefined &&
            each.deletedAt === undefined &&
            each.createdAt > now - YOUNG_MS,
        );
    deadlines.delete(name);
    if (until <= now || !decision.action?.changes.every(({ change }) => change === 'add') || !moreComing())
      return decision;
    deadlines.set(name, until);
    return {
      wait: { reason: 'Attaching', message: 'more volumes of this node are being attached', until, routine: true },
    };
  };
}
