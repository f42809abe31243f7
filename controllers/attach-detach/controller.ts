import type { AttachmentRecord } from '../../pkg/model/attachment-record.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { Attachments, Claims, CsiDrivers, Nodes, Pods, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import type { Urgency } from '../../pkg/runtime/work-queue.ts';
import { applyToNode, applyToPair, type AttachTools } from './apply.ts';
import { decidePolicy, decideUnidentified, decideUnsupported, type StrayAction } from './decide-strays.ts';
import { decidePair, type PairAction } from './decide.ts';
import { identify } from './demand.ts';
import { longerPolicy } from './failover.ts';
import { volumeGauges } from './metrics.ts';
import { decideNodeStatus, type NodeAction } from './node-status.ts';
import { Outcomes } from './outcomes.ts';
import { PendingEntries } from './pending-entries.ts';
import { followChanges, type Collections } from './triggers.ts';
import { Unsettled } from './unsettled.ts';
import { DEFAULT_FORCE_DETACH_MS, pairKey, splitPairKey, volumesByDisk, type AttachView, type Pair } from './view.ts';

export interface AttachDetachSettings {
  readonly forceDetachAfterMs?: number | 'disabled';
}

/** Few enough that changes gather into batches under load. When idle, each is written at once. */
const NODE_WORKERS = 8;

/** The pods on a node, and the classes whose policy covers a disk there, as they are now. */
async function readLive(
  { pods, classes, volumes, attachments, nodes }: Collections,
  { node, disk }: Pair,
): Promise<void> {
  const csi = parseCsiDisk(disk);
  const record = csi
    ? attachments.get(attachmentName(csi, node))?.record
    : nodes.get(node)?.records.find((each) => each.disk === disk);
  const classNames = new Set(
    [record?.className ?? '', ...volumes.by(volumesByDisk, disk).map(({ className }) => className)].filter(Boolean),
  );
  await Promise.all([
    pods.refreshAll({ fieldSelector: `spec.nodeName=${node}` }),
    ...[...classNames].map((name) => classes.refresh(name)),
  ]);
}

/** The policies that records hold, by class. They carry a deleted class's value from one attachment to the next. */
function recordedPolicies({ attachments, nodes, classes }: Collections): (className: string) => string | undefined {
  const policies = new Map<string, string>();
  const note = (record: AttachmentRecord | undefined): void => {
    if (record?.forceDetachAfter === undefined || classes.get(record.className)) return;
    policies.set(record.className, longerPolicy(record.forceDetachAfter, policies.get(record.className)));
  };
  for (const { record } of attachments.values()) note(record);
  for (const { records } of nodes.values()) records.forEach(note);
  classes.onChange(({ name }) => policies.delete(name));
  return (className) => policies.get(className);
}

function start(context: Context, { forceDetachAfterMs = DEFAULT_FORCE_DETACH_MS }: AttachDetachSettings): void {
  const { clock, record } = context;
  const cluster: Collections = {
    pods: context.collection(Pods),
    claims: context.collection(Claims),
    volumes: context.collection(Volumes),
    nodes: context.collection(Nodes),
    attachments: context.collection(Attachments),
    drivers: context.collection(CsiDrivers),
    classes: context.collection(StorageClasses),
  };
  const { attachments, nodes } = cluster;
  /** Changes can follow each other faster than decisions do. This keeps a brief recovery from going unnoticed. */
  const interruptions = new Map<string, number>();
  const unsettled = new Unsettled(clock, (pair) => touch(pair, 'fresh'));
  context.keepLeaseWhile(() => unsettled.inDoubt);
  const view: AttachView = {
    ...cluster,
    forceDetachAfterMs,
    unsettled,
    keepsRecords: !context.dryRun,
    interruptedAt: (pair) => interruptions.get(pairKey(pair)),
    recordedPolicy: recordedPolicies(cluster),
  };
  const pending = new PendingEntries(view);
  const outcomes = new Outcomes(context, view);
  const recount = volumeGauges(context, view);
  const tools: AttachTools = {
    ...cluster,
    unsettled,
    outcomes,
    record,
    fenced: (kind, check) => context.fenced(kind, check),
    unlisted: new WeakMap(),
    confirmForce: (node, disk) => readLive(cluster, { node, disk }),
  };

  const pairLoop = context.loop<PairAction>({
    name: 'attach_detach',
    decide(key, now) {
      const pair = splitPairKey(key);
      const decision = decidePair(view, pair, now);
      if (pending.note(pair, decision.entry)) nodeLoop.add(pair.node);
      if (!decision.action && !decision.entry) interruptions.delete(key);
      return decision;
    },
    apply: (action, decideAgain) => applyToPair(tools, action, decideAgain),
  });
  const decideNode = (name: string, now: number) => decideNodeStatus(view, name, pending.disks(name), now);
  const nodeLoop = context.loop<NodeAction>({
    name: 'node_status',
    workers: NODE_WORKERS,
    decide(name, now) {
      const wait = pending.linger(name, now);
      if (wait) return { wait };
      const decision = decideNode(name, now);
      // A change that has been overtaken goes back to its pair, which alone can wait for what overtook it.
      const kept = new Set(decision.action?.changes.map(({ disk }) => disk));
      for (const disk of pending.disks(name)) if (!kept.has(disk)) pairLoop.add(pairKey({ node: name, disk }));
      return decision;
    },
    apply: (action) => applyToNode(tools, action, () => decideNode(action.node.name, clock.now()).action),
  });
  const unidentifiedLoop = context.loop<StrayAction>({
    name: 'unrecorded_attachments',
    decide: (name) => decideUnidentified(view, name),
    async apply({ attachment }, decideAgain) {
      await Promise.all([nodes.refresh(attachment.nodeName), cluster.volumes.refresh(attachment.volumeName)]);
      if (decideAgain()) await attachments.delete(attachment, { resourceVersion: attachment.resourceVersion });
    },
  });
  const noAction = (): Promise<void> => Promise.resolve();
  const unsupportedLoop = context.loop({
    name: 'unsupported_volumes',
    decide: (key) => decideUnsupported(view, key),
    apply: noAction,
  });
  const policyLoop = context.loop({
    name: 'force_detach_policies',
    decide: (name) => decidePolicy(view, name),
    apply: noAction,
  });

  function touch(pair: Pair, urgency: Urgency, interrupts = false): void {
    const key = pairKey(pair);
    if (interrupts) interruptions.set(key, clock.now());
    recount(pair.node);
    pairLoop.add(key, urgency);
    pairLoop.wake(pair.disk);
  }

  nodes.onChange(({ name }) => unsettled.settleReports(name));
  attachments.onChange((attachment, before, after) => {
    outcomes.attachmentChanged(attachment, before, after);
    recount(attachment.nodeName);
    const identity = identify(view, attachment);
    if (identity.owner !== 'kubernetes') return;
    const pair = { node: attachment.nodeName, disk: identity.disk };
    if (!before) unsettled.sawCreated(pair);
    if (!after || after.deletedAt !== undefined) unsettled.settle('detach', pair);
  });
  followChanges(cluster, {
    pair: touch,
    wake: (topic) => pairLoop.wake(topic),
    unrecorded: (name, urgency) => unidentifiedLoop.add(name, urgency),
    unsupported: (key, urgency) => unsupportedLoop.add(key, urgency),
    policy: (name, urgency) => policyLoop.add(name, urgency),
  });
}

export function attachDetach(settings: AttachDetachSettings = {}): Controller {
  return {
    name: 'attach-detach',
    leaseName: ownLease('attach-detach'),
    eventSource: 'attachdetach-controller',
    watches: [Pods, Claims, Volumes, Nodes, Attachments, CsiDrivers, StorageClasses],
    start: (context) => start(context, settings),
  };
}
