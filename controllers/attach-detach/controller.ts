import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import { Attachments, Claims, CsiDrivers, Nodes, Pods, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import type { Urgency } from '../../pkg/runtime/work-queue.ts';
import type { PairAction, PairDecision } from './actions.ts';
import { applyToNode } from './apply-node.ts';
import { applyToPair, type AttachTools } from './apply.ts';
import {
  decideDeclaration,
  decidePolicy,
  decideUnidentified,
  decideUnsupported,
  type StrayAction,
} from './decide-strays.ts';
import { decidePair } from './decide.ts';
import { identify } from './demand.ts';
import { inheritedPolicies, inheritedTimers } from './inherited.ts';
import { Memory } from './memory.ts';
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
  const record = csi ? attachments.get(attachmentName(csi, node))?.record : nodes.get(node)?.records.get(disk);
  const classNames = new Set(
    [record?.className ?? '', ...volumes.by(volumesByDisk, disk).map(({ className }) => className)].filter(Boolean),
  );
  await Promise.all([
    pods.refreshAll({ fieldSelector: `spec.nodeName=${node}` }),
    ...[...classNames].map((name) => classes.refresh(name)),
  ]);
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
  const memory = new Memory(clock);
  const recordedPolicies = inheritedPolicies(cluster);
  cluster.classes.onChange(({ name }) => recordedPolicies.delete(name));
  const unsettled = new Unsettled(clock, (pair) => touch(pair, 'fresh'));
  context.keepLeaseWhile(() => unsettled.inDoubt);
  const view: AttachView = {
    ...cluster,
    forceDetachAfterMs,
    unsettled,
    keepsRecords: !context.dryRun,
    memory,
    recordedPolicy: (className) => recordedPolicies.get(className),
  };
  for (const { pair, ...timers } of inheritedTimers(view, clock.now())) memory.setTimers(pair, timers);
  const pending = new PendingEntries(view);
  const outcomes = new Outcomes(context, view);
  const recount = volumeGauges(context, view);
  const tools: AttachTools = {
    ...cluster,
    unsettled,
    memory,
    outcomes,
    record,
    fenced: (kind, check) => context.fenced(kind, check),
    unlisted: new WeakMap(),
    confirmForce: (node, disk) => readLive(cluster, { node, disk }),
  };

  const pairLoop = context.loop<PairAction, PairDecision>({
    name: 'attach_detach',
    decide: (key, now) => decidePair(view, splitPairKey(key), now),
    decided(key, { entry, timers }) {
      const pair = splitPairKey(key);
      memory.setTimers(pair, timers);
      if (pending.note(pair, entry)) nodeLoop.add(pair.node);
    },
    apply: (action, decideAgain) => applyToPair(tools, action, decideAgain),
  });
  const nodeLoop = context.loop<NodeAction>({
    name: 'node_status',
    workers: NODE_WORKERS,
    decide(name, now) {
      const wait = pending.lingering(name, now);
      return wait ? { wait } : decideNodeStatus(view, name, pending.disks(name), now);
    },
    decided(name, { action, wait }) {
      pending.setLingering(name, wait?.until);
      if (wait) return;
      // A change that is no longer wanted goes back to its pair, which alone can wait for whatever replaced it.
      const kept = new Set(action?.changes.map(({ disk }) => disk));
      for (const disk of pending.disks(name)) if (!kept.has(disk)) pairLoop.add(pairKey({ node: name, disk }));
    },
    apply: (action) =>
      applyToNode(tools, action, (disks) => decideNodeStatus(view, action.node.name, disks, clock.now()).action),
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
  const declarationLoop = context.loop({
    name: 'safe_to_detach_declarations',
    decide: (name) => decideDeclaration(view, name),
    apply: noAction,
  });
  const policyLoop = context.loop({
    name: 'force_detach_policies',
    decide: (name) => decidePolicy(view, name),
    apply: noAction,
  });

  function touch(pair: Pair, urgency: Urgency, interrupts = false): void {
    const key = pairKey(pair);
    if (interrupts) memory.restartTimeout(pair);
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
  followChanges(
    { ...cluster, memory },
    {
      pair: touch,
      wake: (topic) => pairLoop.wake(topic),
      unrecorded: (name, urgency) => unidentifiedLoop.add(name, urgency),
      declaration: (name, urgency) => declarationLoop.add(name, urgency),
      unsupported: (key, urgency) => unsupportedLoop.add(key, urgency),
      policy: (name, urgency) => policyLoop.add(name, urgency),
    },
  );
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
