import type { Attachment } from '../../pkg/model/attachment.ts';
import type { Node } from '../../pkg/model/node.ts';
import { wasDeclaredInThisOutage } from './node-state.ts';

/** The safe-to-detach annotations that were set during their node's present outage. All others count for nothing. */
export class Declarations {
  /** Node names by attachment UID. */
  readonly #standing = new Map<string, string>();

  stands({ uid }: Attachment): boolean {
    return this.#standing.has(uid);
  }

  /** For an annotation that was already there when this leader first saw the attachment, or after a gap in the watch. */
  found(attachment: Attachment, node: Node | undefined): void {
    if (wasDeclaredInThisOutage(attachment, node)) this.#standing.set(attachment.uid, attachment.nodeName);
  }

  /** For one whose arrival the watch has just shown. */
  arrived({ uid, nodeName, declaredAt = Infinity }: Attachment, node: Node | undefined, now: number): void {
    // The watch of attachments may be behind that of Nodes by a whole recovery. A time in the future tells nothing.
    const outageBegan = node?.readyChangedAt ?? 0;
    const isFromEarlier = declaredAt < outageBegan && outageBegan <= now;
    if (!node?.ready && !isFromEarlier) this.#standing.set(uid, nodeName);
  }

  removed({ uid }: Attachment): void {
    this.#standing.delete(uid);
  }

  nodeWasReady(name: string): void {
    for (const [uid, node] of this.#standing) if (node === name) this.#standing.delete(uid);
  }
}
