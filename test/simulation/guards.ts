const [A, B] = ['controllers/attach-detach', 'controllers/pv-binder'];
const [DECIDE, FACTS, EXCLUSION, FAILOVER, APPLY, UNSETTLED] = [
  'decide',
  'decide-facts',
  'decide-exclusion',
  'failover',
  'apply',
  'unsettled',
].map((name) => `${A}/${name}.ts`);
const [COLLECTION, MIRROR] = ['pkg/cache/collection.ts', 'pkg/cache/mirror.ts'];
const [MANAGER, ELECTION] = ['pkg/runtime/manager.ts', 'pkg/runtime/leader-election.ts'];

/** Each safety guard, as one or more of: a file, a piece of it with an «expression» marked, and what replaces that. */
export const GUARDS = {
  'list only what is attached': [
    ...[DECIDE, 'const entry = «attachment.attached» &&', 'true'],
    ...[DECIDE, 'if («!attachment.attached») return', 'false'],
  ],
  'unlist before the delete': [
    ...[DECIDE, 'if («listed») return', 'false'],
    ...[APPLY, 'if («node?.attached.includes(pair.disk)») return', 'false'],
  ],
  'wait for volumesInUse': [DECIDE, 'if («!standing.mayBeMounted»)', 'standing.ready || !standing.mayBeMounted'],
  'read the Node before a detach': [APPLY, ') await «nodes.refresh(pair.node)»;', 'undefined'],
  'read pods and the class before a forced detach': [
    `${A}/controller.ts`,
    '«readLive(cluster, { node, disk })»',
    'undefined',
  ],
  'decide again as a write leaves': [APPLY, '«!stillWanted()»', 'false'],
  'never resend a forced write': [APPLY, '«forced && state.sent»', 'false'],
  'no timeout on a Ready node': [FACTS, '«!standing.ready» && standing.mayBeMounted', 'true'],
  'wait for the whole timeout': [DECIDE, 'if (deadline <= «now»)', 'now + 3000'],
  "restart the clock at the Node's last change": [FAILOVER, 'strandedSince, «standing.changedAt»', '0'],
  'restart the clock after a brief return': [FACTS, '«view.interruptedAt?.(pair) ?? 0»', '0'],
  'an unreadable policy means never': [FAILOVER, ': (parsePolicy(policy) ?? «Infinity»)', '0'],
  'a Node that went unseen may have it mounted': [FAILOVER, "recorded ?? «'in-use'»", "'unused'"],
  'a Terminating pod holds on a dead node': [FAILOVER, '«!(pod.shutDown || fence)»', 'false'],
  'so does one with no container status': [FACTS, '«mayStillRun(pod)»', 'false'],
  'a pod holds a disk without its claim': [FACTS, '«held && serves» && uses', 'false'],
  'one node at a time': [EXCLUSION, 'if («holders.length»)', 'false'],
  'a failing detach from a NotReady node counts': [EXCLUSION, 'if («standing.fence»)', '!standing.ready'],
  "someone else's attachment counts": [EXCLUSION, '...«viaVolumes».filter', '[]'],
  'read live before a second attachment': [APPLY, 'if («first.overridden.length»)', 'false'],
  'reserve a disk while its write is open': [EXCLUSION, 'const promised = «view.unsettled»', 'undefined'],
  'keep the reservation of an unanswered write': [UNSETTLED, 'if («isUncertain(error)»)', 'false'],
  'keep it past a retry': [UNSETTLED, '«earlier?.unseen ?? 0»', '0'],
  'list nothing while a delete is in doubt': [DECIDE, "«awaitOutcome(facts, 'detach')»", 'undefined'],
  'delete nothing while a listing is in doubt': [DECIDE, "return «awaitOutcome(facts, 'report')»", 'undefined'],
  'read the claim before a release': [`${B}/apply.ts`, '«claims.refresh(keyOf(volume.claimRef))»', 'undefined'],
  'read the volume before Lost': [`${B}/apply.ts`, '«volumes.refresh(claim.volumeName)»', 'undefined'],
  'a volume made again is owed to its claim': [`${B}/controller.ts`, '«BIND_COMPLETED in annotations»', 'false'],
  'promise a volume while its write is open': [`${B}/apply.ts`, '«ledger.promise(volume, claim)»', 'undefined'],
  "show the file system's size": [
    `${B}/decide-claim.ts`,
    '«volume.annotations[names.PRE_RESIZE_CAPACITY]»',
    'undefined',
  ],
  'patches carry a version': [COLLECTION, 'resourceVersion: «item.resourceVersion»', 'undefined'],
  'deletes carry a UID': ['pkg/kube/client.ts', 'uid: «target.uid»', 'undefined'],
  "cache a write's reply": [COLLECTION, '«this.#learn(reply)»;\n    return reply;', 'undefined'],
  'no object goes back in time': [MIRROR, '«!isNewer(item.resourceVersion, known.resourceVersion)»', 'false'],
  'a list infers deletions': [MIRROR, '«!outranksList(known)»', 'false'],
  'a new leader lists again': [MANAGER, 'if («term.lease») await', 'false'],
  'check the Lease at each write': [ELECTION, 'if («term.signal.aborted || !this.#holds()»)', 'false'],
  'wait out a held Lease': [ELECTION, 'pauseMs = «this.#remainingMs()»', 'this.#remainingMs() - 9000'],
  'writes expire before the Lease does': [MANAGER, 'client.with(«{ timeoutMs, guard }»)', '{ guard }'],
  'keep the Lease while a write is in doubt': [`${A}/controller.ts`, '«unsettled.inDoubt»', 'false'],
};

/** The source of a file, in which each guard is off while the global `removedGuard` names it. */
export function withSwitches(file, original) {
  let source = original;
  for (const [name, edits] of Object.entries(GUARDS)) {
    for (let index = 0; index < edits.length; index += 3) {
      const [where, marked, replacement] = edits.slice(index);
      if (!file.endsWith(where)) continue;
      const [before, expression, after] = marked.split(/[«»]/);
      const text = before + expression + after;
      if (source.split(text).length !== 2) throw new Error(`${where} does not hold the guard "${name}" exactly once`);
      const choice = `(globalThis.removedGuard === ${JSON.stringify(name)} ? ${replacement} : ${expression})`;
      source = source.replace(text, before + choice + after);
    }
  }
  return source;
}
