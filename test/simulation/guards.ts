const A = 'controllers/attach-detach';
const B = 'controllers/pv-binder';

/** Each safety guard, as `[file, its text, the text without it]`. Several edits follow each other in one list. */
export const GUARDS = {
  'list only what is attached': [
    `${A}/decide.ts`,
    'attachment.attached && attachment.deletedAt === undefined ? decision.entry : removal',
    'decision.entry',
  ],
  'unlist before the delete': [
    ...[`${A}/decide.ts`, "if (listed) return { entry: { change: 'remove', disk: pair.disk } };", ''],
    ...[`${A}/apply.ts`, 'if (node?.attached.includes(pair.disk)) return;', ''],
  ],
  'wait for volumesInUse': [
    `${A}/decide.ts`,
    'if (!standing.mayBeMounted) return',
    'if (standing.node?.ready || !standing.mayBeMounted) return',
  ],
  'read the Node before a detach': [
    `${A}/apply.ts`,
    'await nodes.refresh(pair.node);\n  const confirmed',
    ';\n  const confirmed',
  ],
  'read pods and the class before a forced detach': [
    `${A}/controller.ts`,
    'readLive(cluster, { node, disk })',
    'Promise.resolve()',
  ],
  'decide again as a write leaves': [`${A}/apply.ts`, 'state.dropped = !stillWanted();', ''],
  'never resend a forced write': [`${A}/apply.ts`, 'forced && state.sent', 'false'],
  'no timeout on a Ready node': [
    `${A}/decide-facts.ts`,
    'keepers.length === 0 && !standing.ready &&',
    'keepers.length === 0 &&',
  ],
  'wait for the whole timeout': [`${A}/decide.ts`, 'if (deadline <= now)', 'if (deadline <= now + 3000)'],
  "restart the clock at the Node's last change": [
    `${A}/failover.ts`,
    'Math.max(strandedSince, standing.changedAt)',
    'strandedSince',
  ],
  'restart the clock after a brief return': [`${A}/decide-facts.ts`, 'view.interruptedAt?.(pair) ?? 0', '0'],
  'an unreadable policy means never': [
    `${A}/failover.ts`,
    '(parsePolicy(policy) ?? Infinity);\n}\n\n/** When',
    '(parsePolicy(policy) ?? 0);\n}\n\n/** When',
  ],
  'a Node that went unseen may have it mounted': [`${A}/failover.ts`, "recorded ?? 'in-use'", "recorded ?? 'unused'"],
  'a Terminating pod holds on a dead node': [`${A}/failover.ts`, '!(pod.shutDown || fence)', 'false'],
  'so does one with no container status': [`${A}/decide-facts.ts`, 'pod.terminated && mayStillRun(pod)', 'false'],
  'a pod holds a disk without its claim': [`${A}/decide-facts.ts`, 'held && serves && uses.length === 0', 'false'],
  'one node at a time': [`${A}/decide-exclusion.ts`, 'if (holders.length) {', 'if (false) {'],
  'a failing detach still counts': [
    `${A}/decide-exclusion.ts`,
    'if (standing.fence) return',
    'if (!standing.ready) return',
  ],
  "someone else's attachment counts": [
    `${A}/decide-exclusion.ts`,
    'viaVolumes.filter((attachment) => !attachment.disk)',
    '[]',
  ],
  'read live before a second attachment': [`${A}/apply.ts`, 'if (first.overridden.length) {', 'if (false) {'],
  'reserve a disk while its write is open': [
    `${A}/decide-exclusion.ts`,
    "view.unsettled?.nodes(isCsi ? 'attach' : 'report', disk) ?? []",
    '[]',
  ],
  'keep the reservation of an unanswered write': [`${A}/unsettled.ts`, 'if (isUncertain(error))', 'if (false)'],
  'keep it past a retry': [`${A}/unsettled.ts`, '(earlier?.unseen ?? 0) + 1', '1'],
  'list nothing while a delete is in doubt': [
    `${A}/decide.ts`,
    "const outcome = awaitOutcome(facts, 'detach');",
    'const outcome = undefined;',
  ],
  'delete nothing while a listing is in doubt': [
    `${A}/decide.ts`,
    "return awaitOutcome(facts, 'report') ?? { action",
    'return { action',
  ],
  'read the claim before a release': [
    `${B}/apply.ts`,
    'if (volume.claimRef) await claims.refresh(keyOf(volume.claimRef));',
    '',
  ],
  'read the volume before Lost': [
    `${B}/apply.ts`,
    'if (claim.volumeName) await volumes.refresh(claim.volumeName);',
    '',
  ],
  'a volume made again is owed to its claim': [`${B}/controller.ts`, 'BIND_COMPLETED in annotations', 'false'],
  'promise a volume while its write is open': [`${B}/apply.ts`, 'ledger.promise(volume, claim);', ''],
  "show the file system's size": [
    `${B}/decide-claim.ts`,
    'tryParseQuantity(volume.annotations[names.PRE_RESIZE_CAPACITY]) ??',
    '',
  ],
  'patches carry a version': ['pkg/cache/collection.ts', 'resourceVersion: item.resourceVersion', ''],
  'deletes carry a UID': ['pkg/kube/client.ts', 'uid: target.uid,', ''],
  "cache a write's reply": ['pkg/cache/collection.ts', 'this.#learn(reply);\n    return reply;', 'return reply;'],
  'no object goes back in time': [
    'pkg/cache/mirror.ts',
    'if (known && !isNewer(item.resourceVersion, known.resourceVersion)) return;',
    '',
  ],
  'a list infers deletions': [
    'pkg/cache/mirror.ts',
    'if (known && !outranksList(known)) this.#remove(key, known, false);',
    '',
  ],
  'a new leader lists again': [
    'pkg/runtime/manager.ts',
    'if (term.lease) await Promise.all',
    'if (false) await Promise.all',
  ],
  'check the Lease at each write': [
    'pkg/runtime/leader-election.ts',
    'if (term.signal.aborted || !this.#holds())',
    'if (false)',
  ],
  'wait out a held Lease': [
    'pkg/runtime/leader-election.ts',
    'let pauseMs = this.#remainingMs();',
    'let pauseMs = this.#remainingMs() - 9000;',
  ],
  'writes expire before the Lease does': [
    'pkg/runtime/manager.ts',
    'client.with({ timeoutMs, guard })',
    'client.with({ guard })',
  ],
  'keep the Lease while a write is in doubt': [
    `${A}/controller.ts`,
    'context.keepLeaseWhile(() => unsettled.inDoubt);',
    '',
  ],
};

/** The source of a file, without the guard if the guard is in it. Throws if the guard's text is not there once. */
export function withoutGuard(name, file, source) {
  const edits = GUARDS[name];
  for (let index = 0; index < edits.length; index += 3) {
    const [where, text, replacement] = edits.slice(index);
    if (!file.endsWith(where)) continue;
    if (source.split(text).length !== 2) throw new Error(`${where} does not hold the guard "${name}" exactly once`);
    source = source.replace(text, replacement);
  }
  return source;
}
