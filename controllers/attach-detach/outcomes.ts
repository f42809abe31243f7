import { isUncertain } from '../../pkg/kube/errors.ts';
import type { Attachment } from '../../pkg/model/attachment.ts';
import { normal, warning } from '../../pkg/model/decision.ts';
import { isInTreeAttachable, pluginOfDisk, type DiskName } from '../../pkg/model/disk.ts';
import { isMigratedType } from '../../pkg/model/in-tree.ts';
import { podsByInlineDisk, volumesByDisk } from '../../pkg/model/indexes.ts';
import { FAILOVER_AFTER, SAFE_TO_DETACH } from '../../pkg/model/names.ts';
import { NODES, PERSISTENT_VOLUMES, PODS, VOLUME_ATTACHMENTS } from '../../pkg/model/resources.ts';
import type { Counter, Histogram } from '../../pkg/observability/metrics.ts';
import type { Context } from '../../pkg/runtime/controller.ts';
import type { NodeAction } from './decide-node-status.ts';
import type { ForceCause } from './node-state.ts';
import type { AttachView, VolumeOnNode } from './view.ts';

type Operation = 'volume_attach' | 'volume_detach';

const CAUSES: Record<ForceCause, string> = {
  'out-of-service': 'the node is tainted out-of-service',
  timeout: 'the node stayed NotReady or missing for the whole force-detach timeout',
  failover: `the node stayed NotReady for the class's ${FAILOVER_AFTER}`,
  'declared-safe': `an operator set ${SAFE_TO_DETACH}`,
};

/** Reports how attaches and detaches ended, in events and upstream's metrics. No decision depends on it. */
export class Outcomes {
  readonly #context: Context;
  readonly #view: AttachView;
  readonly #seconds: Histogram;
  readonly #forced: Counter;
  /** By attachment name. */
  readonly #running = new Map<string, { operation: Operation; disk: DiskName; began: number; force?: ForceCause }>();

  constructor(context: Context, view: AttachView) {
    const { metrics } = context;
    this.#context = context;
    this.#view = view;
    this.#seconds = metrics.histogram('storage_operation_duration_seconds', 'Time to attach or detach a volume.', [
      'volume_plugin',
      'operation_name',
      'status',
      'migrated',
    ]);
    this.#forced = metrics.counter(
      'attach_detach_controller_attachdetach_controller_forced_detaches',
      'Detaches from a node that may have had the volume mounted.',
      ['reason'],
    );
    for (const reason of ['timeout', 'out-of-service']) this.#forced.inc({ reason }, 0);
  }

  begin(): number {
    return this.#context.clock.monotonic();
  }

  failed(operation: Operation, disk: DiskName, began: number, attachment?: Attachment): void {
    this.#observe(operation, disk, began, 'fail-unknown', attachment);
  }

  attachRequested(name: string, disk: DiskName, began: number): void {
    const attachment = this.#view.attachments.get(name);
    if (!attachment) return;
    this.#running.set(name, { operation: 'volume_attach', disk, began });
    this.attachmentChanged(attachment, undefined, attachment);
  }

  /** The ForceDetach event waits until the cache shows the attachment being deleted, which also covers a delete whose reply was lost. */
  async detaching(
    {
      volumeOnNode,
      attachment,
      force,
    }: { volumeOnNode: VolumeOnNode; attachment: Attachment; force: ForceCause | undefined },
    send: () => Promise<void>,
  ): Promise<void> {
    const began = this.begin();
    this.#running.set(attachment.name, { operation: 'volume_detach', disk: volumeOnNode.disk, began, force });
    await send().catch((error: unknown) => {
      if (!isUncertain(error)) this.#running.delete(attachment.name);
      this.failed('volume_detach', volumeOnNode.disk, began, attachment);
      throw error;
    });
  }

  attachmentChanged(attachment: Attachment, before: Attachment | undefined, after: Attachment | undefined): void {
    const running = this.#running.get(attachment.name);
    if (!running) return;
    const { operation, disk, began, force } = running;
    if (force && (!after || after.deletedAt !== undefined)) {
      running.force = undefined;
      this.forced({ node: attachment.nodeName, disk }, force, attachment);
    }
    const error = operation === 'volume_attach' ? 'attachError' : 'detachError';
    const succeeded = operation === 'volume_attach' ? after?.attached : !after;
    if (succeeded) this.#observe(operation, disk, began, 'success', attachment);
    else if (after?.[error] !== undefined && after[error] !== before?.[error])
      this.failed(operation, disk, began, attachment);
    if (succeeded === true || !after) this.#running.delete(attachment.name);
  }

  nodeUpdated({ node, changes }: NodeAction, began: number): void {
    for (const entry of changes) {
      if (entry.change === 'record') continue;
      if (entry.isAttachment)
        this.#observe(entry.change === 'add' ? 'volume_attach' : 'volume_detach', entry.disk, began, 'success');
      if (entry.change === 'add') {
        for (const { pod, name } of entry.podVolumes)
          this.#context.recorder.event(
            normal(PODS, pod, 'SuccessfulAttachVolume', `AttachVolume.Attach succeeded for volume "${name}" `),
          );
      } else if (entry.force) this.forced({ node: node.name, disk: entry.disk }, entry.force);
    }
  }

  forced({ node, disk }: VolumeOnNode, cause: ForceCause, attachment?: Attachment): void {
    const { recorder, log } = this.#context;
    const message = `Detached by force from node ${node}, which may have had the volume mounted, because ${CAUSES[cause]}`;
    this.#forced.inc({ reason: cause === 'timeout' || cause === 'failover' ? 'timeout' : 'out-of-service' });
    log.warn('detached by force', { node, volume: disk, cause });
    const volumes = this.#view.volumes.by(volumesByDisk, disk);
    for (const volume of volumes) recorder.event(warning(PERSISTENT_VOLUMES, volume, 'ForceDetach', message));
    const standIn = attachment ?? this.#view.nodes.get(node);
    if (volumes.length === 0 && standIn)
      recorder.event(warning(attachment ? VOLUME_ATTACHMENTS : NODES, standIn, 'ForceDetach', `${disk}: ${message}`));
  }

  #observe(operation: Operation, disk: DiskName, began: number, status: string, attachment?: Attachment): void {
    const [volume] = this.#view.volumes.by(volumesByDisk, disk);
    // Only a migrated volume is attached inline, and its pod is gone by the time that it is detached.
    const isInline = attachment
      ? attachment.volumeName === ''
      : !isInTreeAttachable(disk) && this.#view.pods.by(podsByInlineDisk, disk).length > 0;
    const migrated = isInline || (volume !== undefined && isMigratedType(volume.source.type));
    this.#seconds.observe(
      { volume_plugin: pluginOfDisk(disk), operation_name: operation, status, migrated: String(migrated) },
      (this.begin() - began) / 1000,
    );
  }
}
