import { BRAKE_TOPIC, DEFAULT_BRAKE_THRESHOLD } from '../../pkg/model/brake.ts';
import { DEFAULT_FORCE_DETACH_MS, type DetachOptions } from '../../pkg/model/detach-policy.ts';
import { attachmentName, parseCsiDisk } from '../../pkg/model/disk.ts';
import {
  attachmentsByNode,
  attachmentsByVolume,
  podsByClaim,
  podsByNode,
  volumesByDisk,
} from '../../pkg/model/indexes.ts';
import { Attachments, Claims, CsiDrivers, Nodes, Pods, StorageClasses, Volumes } from '../../pkg/model/kinds.ts';
import { watchBrake } from '../../pkg/runtime/brake.ts';
import { ownLease, type Context, type Controller } from '../../pkg/runtime/controller.ts';
import { SharedReads } from '../../pkg/runtime/shared-reads.ts';
import { sweeper } from '../../pkg/runtime/sweep.ts';
import type { Urgency } from '../../pkg/runtime/work-queue.ts';
import type { AttachAction, AttachDecision } from './actions.ts';
import { applyToNode } from './apply-node.ts';
import { applyToVolumeOnNode, type AttachTools } from './apply.ts';
import { isHeldByAnotherNode } from './decide-holders.ts';
import { decideNodeStatus, type NodeAction } from './decide-node-status.ts';
import {
  decideDeclaration,
  decidePolicy,
  decideUnidentified,
  decideUnsupported,
  type UnidentifiedAction,
} from './decide-warnings.ts';
import { decideVolumeOnNode } from './decide.ts';
import { identify } from './desired-state.ts';
import { Expectations } from './expectations.ts';
import { registerHandlers, type CachedClients } from './handlers.ts';
import { inheritedPolicies, inheritedTimers } from './inherited.ts';
import { Memory } from './memory.ts';
import { volumeGauges } from './metrics.ts';
import { Outcomes } from './outcomes.ts';
import { PendingEntries } from './pending-entries.ts';
import {
  attachmentsByDisk,
  exclusiveByDisk,
  splitVolumeOnNodeKey,
  volumeOnNodeKey,
  type AttachView,
  type VolumeOnNode,
} from './view.ts';

/** Few enough that changes gather into batches under load. When idle, each is written at once. */
const NODE_WORKERS = 8;

/** The pods on a node, and the classes whose policy covers a disk there, as they are now. */
async function readLive(
  reads: SharedReads,
  { pods, classes, volumes, attachments, nodes }: CachedClients,
  { node, disk }: VolumeOnNode,
): Promise<void> {
  const csi = parseCsiDisk(disk);
  const record = csi ? attachments.get(attachmentName(csi, node))?.record : nodes.get(node)?.records.get(disk);
  const classNames = new Set(
    [record?.className ?? '', ...volumes.by(volumesByDisk, disk).map(({ className }) => className)].filter(Boolean),
  );
  await Promise.all([
    reads.read(`pods on ${node}`, () => pods.refreshAll({ fieldSelector: `spec.nodeName=${node}` })),
    ...[...classNames].map((name) => reads.read(`class ${name}`, () => classes.refresh(name))),
  ]);
}

function start(context: Context, settings: DetachOptions): void {
  const { forceDetachAfterMs = DEFAULT_FORCE_DETACH_MS, brakeThreshold = DEFAULT_BRAKE_THRESHOLD } = settings;
  const { clock, recorder } = context;
  const cluster: CachedClients = {
    pods: context.cachedClient(Pods),
    claims: context.cachedClient(Claims),
    volumes: context.cachedClient(Volumes),
    nodes: context.cachedClient(Nodes),
    attachments: context.cachedClient(Attachments),
    drivers: context.cachedClient(CsiDrivers),
    classes: context.cachedClient(StorageClasses),
  };
  const { attachments, nodes } = cluster;
  const memory = new Memory(clock);
  const recordedPolicies = inheritedPolicies(cluster);
  cluster.classes.onChange(({ name }) => recordedPolicies.delete(name));
  const expectations = new Expectations(clock, (volumeOnNode) => enqueue(volumeOnNode, 'fresh'));
  context.keepLeaseWhile(() => expectations.hasUncertainWrites);
  const view: AttachView = {
    ...cluster,
    forceDetachAfterMs,
    failsOver: settings.failsOver,
    brake: watchBrake(context, nodes, brakeThreshold, () => volumeLoop.wake(BRAKE_TOPIC)),
    expectations,
    keepsRecords: !context.dryRun,
    memory,
    recordedPolicy: (className) => recordedPolicies.get(className),
  };
  for (const { volumeOnNode, ...timers } of inheritedTimers(view, clock.now())) memory.setTimers(volumeOnNode, timers);
  const pending = new PendingEntries(view);
  const outcomes = new Outcomes(context, view);
  const recount = volumeGauges(context, view);
  context.metrics.gauge(
    'volume_controllers_brake_engaged',
    '1 while so many nodes are NotReady that no timeout forces a detach or starts a failover.',
    [],
    () => [[{}, view.brake?.engaged ? 1 : 0]],
    context.signal,
  );
  const reads = new SharedReads(clock);
  const tools: AttachTools = {
    ...cluster,
    view,
    expectations,
    memory,
    outcomes,
    recorder,
    withLeaseDeadline: (kind, check) => context.withLeaseDeadline(kind, check),
    unlisted: new WeakMap(),
    confirmForce: (node, disk) => readLive(reads, cluster, { node, disk }),
    readNode: (name) => reads.read(`node ${name} ${nodes.get(name)?.resourceVersion}`, () => nodes.refresh(name)),
  };

  const volumeLoop = context.loop<AttachAction, AttachDecision>({
    name: 'attach_detach',
    decide: (key, now) => decideVolumeOnNode(view, splitVolumeOnNodeKey(key), now),
    decided(key, { entry, timers }) {
      const volumeOnNode = splitVolumeOnNodeKey(key);
      memory.setTimers(volumeOnNode, timers);
      if (pending.note(volumeOnNode, entry)) nodeLoop.add(volumeOnNode.node);
    },
    failureReason: ({ kind }) => (kind === 'attach' ? 'AttachFailed' : undefined),
    apply: (action, decideAgain) => applyToVolumeOnNode(tools, action, decideAgain),
  });
  const nodeLoop = context.loop<NodeAction>({
    name: 'node_status',
    workers: NODE_WORKERS,
    failureReason: ({ changes }) => (changes.some(({ change }) => change === 'add') ? 'AttachFailed' : undefined),
    decide(name, now) {
      const wait = pending.lingering(name, now);
      return wait ? { wait } : decideNodeStatus(view, name, pending.disks(name), now);
    },
    decided(name, { action, wait }) {
      pending.setLingering(name, wait?.until);
      if (wait) return;
      // A change that is no longer wanted goes back to the disk's own loop, or nothing would decide that disk again.
      const kept = new Set(action?.changes.map(({ disk }) => disk));
      for (const disk of pending.disks(name))
        if (!kept.has(disk)) volumeLoop.add(volumeOnNodeKey({ node: name, disk }));
    },
    apply: (action) =>
      applyToNode(tools, action, (disks) => decideNodeStatus(view, action.node.name, disks, clock.now()).action),
  });
  const unidentifiedLoop = context.loop<UnidentifiedAction>({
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

  function enqueue(volumeOnNode: VolumeOnNode, urgency: Urgency, interrupts = false): void {
    const key = volumeOnNodeKey(volumeOnNode);
    if (interrupts) memory.restartTimeout(volumeOnNode);
    recount(volumeOnNode.node);
    volumeLoop.add(key, urgency);
    // Otherwise each of a thousand pods that wait for one disk would have all the others decided again.
    if (!isHeldByAnotherNode(view, volumeOnNode)) volumeLoop.wake(volumeOnNode.disk);
  }

  nodes.onChange(({ name }, before, after) => {
    expectations.settleReports(name);
    memory.neverListed.nodeChanged(view, name, before, after, nodes.current);
  });
  attachments.onChange((attachment, before, after) => {
    outcomes.attachmentChanged(attachment, before, after);
    recount(attachment.nodeName);
    const identity = identify(view, attachment);
    if (identity.owner !== 'kubernetes') return;
    const volumeOnNode = { node: attachment.nodeName, disk: identity.disk };
    if (!after) memory.neverListed.end(volumeOnNode);
    if (!after || after.deletedAt !== undefined) expectations.settle('detach', volumeOnNode);
  });
  registerHandlers(
    { ...cluster, memory },
    {
      volumeOnNode: enqueue,
      wake: (topic) => volumeLoop.wake(topic),
      unrecorded: (name, urgency) => unidentifiedLoop.add(name, urgency),
      declaration: (name, urgency) => declarationLoop.add(name, urgency),
      unsupported: (key, urgency) => unsupportedLoop.add(key, urgency),
      policy: (name, urgency) => policyLoop.add(name, urgency),
      sweep: sweeper(clock, context.signal),
    },
  );
}

export function attachDetach(settings: DetachOptions = {}): Controller {
  return {
    name: 'attach-detach',
    leaseName: ownLease('attach-detach'),
    settings,
    eventSource: 'attachdetach-controller',
    watches: [Pods, Claims, Volumes, Nodes, Attachments, CsiDrivers, StorageClasses],
    prepare(buildIndexes) {
      buildIndexes(Pods, [podsByNode, podsByClaim]);
      buildIndexes(Volumes, [volumesByDisk]);
      buildIndexes(Attachments, [attachmentsByNode, attachmentsByVolume, attachmentsByDisk, exclusiveByDisk]);
    },
    start: (context) => start(context, settings),
  };
}
