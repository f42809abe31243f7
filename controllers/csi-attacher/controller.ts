import type { Driver } from '../../pkg/csi/driver.ts';
import { CsiVolumes, sanitizeName } from '../../pkg/model/csi-volume.ts';
import { attachmentsByNode, attachmentsByVolume } from '../../pkg/model/indexes.ts';
import { CsiNodes } from '../../pkg/model/kinds.ts';
import type { Context, Controller } from '../../pkg/runtime/controller.ts';
import type { BackoffPolicy } from '../../pkg/time/backoff.ts';
import { applyAction, type Attacher } from './apply.ts';
import { findDrift } from './audit.ts';
import { decideAttachment, decideVolume, type AttacherAction, type ReleaseVolume } from './decide.ts';
import { Slots } from './slots.ts';
import { CsiAttachments } from '../../pkg/model/csi-attachment.ts';
import { finalizerOf, type AttacherView } from './view.ts';

export interface AttacherOptions {
  readonly timeoutMs: number;
  readonly backoff: BackoffPolicy;
  /** Calls at once in each direction, beyond which only a node that has none may start one. */
  readonly workers: number;
  readonly defaultFsType: string;
  readonly listEveryMs: number;
  readonly maxEntries: number;
}

const QUEUE = 'csi-attacher-va';

/** Attachments wait for a slot and not for a worker, so the queue's gauges count those. */
function reportQueue({ metrics, signal }: Context, { attach, detach }: Attacher['slots']): void {
  const gauge = (metric: string, help: string, read: () => number): void =>
    metrics.gauge(metric, help, ['name'], () => [[{ name: QUEUE }, read()]], signal);
  gauge('workqueue_depth', 'Keys waiting for a worker.', () => attach.depth + detach.depth);
  gauge(
    'workqueue_oldest_wait_seconds',
    'Age of the key that has waited longest for a worker.',
    () => Math.max(attach.oldestWaitMs, detach.oldestWaitMs) / 1000,
  );
}

function start(context: Context, driver: Driver, options: AttacherOptions): void {
  const { clock, log, signal, assertLeading } = context;
  const { timeoutMs, backoff, workers, defaultFsType } = options;
  const attacher: Attacher = {
    context,
    call: driver.caller({ timeoutMs, signal, assertLeading }),
    finalizer: finalizerOf(driver.name),
    attachments: context.cachedClient(CsiAttachments),
    volumes: context.cachedClient(CsiVolumes),
    lost: new Set(),
    unrecorded: new Set(),
    slots: { attach: new Slots(workers, clock), detach: new Slots(workers, clock) },
  };
  const { attachments, volumes, lost, unrecorded, finalizer } = attacher;
  const csiNodes = context.cachedClient(CsiNodes);
  const view = (): AttacherView => {
    const capabilities = driver.capabilities.controller;
    return { driver: driver.name, capabilities, defaultFsType, attachments, volumes, csiNodes, lost, unrecorded };
  };
  const loop = context.loop<AttacherAction>({
    name: QUEUE,
    workers: Infinity,
    backoff,
    decide: (name) => decideAttachment(view(), name),
    apply: (action, decideAgain) => applyAction(attacher, action, decideAgain),
  });
  const volumeLoop = context.loop<ReleaseVolume>({
    name: 'csi-attacher-pv',
    backoff,
    decide: (name) => decideVolume(view(), name),
    apply: ({ volume }) =>
      volumes.patch(volume, { metadata: { finalizers: volume.finalizers.filter((other) => other !== finalizer) } }),
  });
  reportQueue(context, attacher.slots);

  attachments.onChange((attachment, _before, after) => {
    if (attachment.driver === driver.name) loop.add(attachment.name);
    if (after) return;
    lost.delete(attachment.uid);
    unrecorded.delete(attachment.uid);
    if (attachment.volumeName) volumeLoop.add(attachment.volumeName);
  });
  volumes.onChange((volume) => {
    if (volume.finalizers.includes(finalizer)) volumeLoop.add(volume.name);
    for (const { name } of attachments.by(attachmentsByVolume, volume.name)) loop.add(name);
  });
  csiNodes.onChange((node) => {
    for (const { name } of attachments.by(attachmentsByNode, node.name)) loop.add(name);
  });
  driver.onReturn(signal, () => {
    for (const name of attachments.keys()) loop.retryNow(name);
  });
  loop.addBacklog(attachments.keys());
  volumeLoop.addBacklog(volumes.keys());

  async function audit(): Promise<void> {
    const { controller } = driver.capabilities;
    if (!controller.has('LIST_VOLUMES') || !controller.has('LIST_VOLUMES_PUBLISHED_NODES')) return;
    const drifted = await findDrift(view(), attacher.call, options.maxEntries);
    for (const { uid, name, attached, deletedAt } of drifted) {
      if (attached && deletedAt === undefined && !lost.has(uid)) {
        log.warn('the driver does not list an attached volume as published', { key: name });
        lost.add(uid);
      }
      loop.retryNow(name);
    }
  }
  if (!context.dryRun) context.every(options.listEveryMs, 'list volumes', audit);
}

/** Does the job of the external-attacher sidecar, under its Lease. The driver must have been ready once. */
export function csiAttacher(driver: Driver, options: AttacherOptions): Controller {
  return {
    name: 'csi-attacher',
    leaseName: sanitizeName(`external-attacher-leader-${driver.name}`).toLowerCase(),
    eventSource: `external-attacher ${driver.name}`,
    watches: [CsiAttachments, CsiVolumes, CsiNodes],
    start: (context) => start(context, driver, options),
  };
}
