import type { CachedClient } from '../../pkg/cache/cached-client.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { migratedDriver } from '../../pkg/model/in-tree.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { MIGRATED_TO, PROVISIONED_BY, STORAGE_PROVISIONER } from '../../pkg/model/names.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { labelValue, type Counter, type Labels, type Sample } from '../../pkg/observability/metrics.ts';
import { Tally } from '../../pkg/observability/tally.ts';
import type { Context } from '../../pkg/runtime/controller.ts';

/** The volume types that upstream's binder has a plugin for. It labels all others N/A. */
const PLUGINS: Readonly<Record<string, string>> = {
  nfs: 'kubernetes.io/nfs',
  hostPath: 'kubernetes.io/host-path',
  portworxVolume: 'kubernetes.io/portworx-volume',
};

/** Upstream's binder metrics. */
export class BinderMetrics {
  readonly #context: Context;
  readonly #errors: readonly Counter[];
  readonly #defaultClass: Counter;
  readonly #defaultClassErrors: Counter;

  constructor(
    context: Context,
    volumes: CachedClient<Volume>,
    claims: CachedClient<Claim>,
    classes: Reader<StorageClass>,
  ) {
    const { metrics } = context;
    this.#context = context;
    // Kubernetes 1.36 deprecates the first name for the second.
    this.#errors = ['volume_operation_total_errors', 'volume_operation_errors_total'].map((name) =>
      metrics.counter(name, 'Failed attempts to provision or delete.', ['plugin_name', 'operation_name']),
    );
    this.#defaultClass = metrics.counter(
      'retroactive_storageclass_total',
      'Attempts to give a waiting claim the default class.',
    );
    this.#defaultClassErrors = metrics.counter('retroactive_storageclass_errors_total', 'Such attempts that failed.');

    const claimLabels = ['namespace', 'storage_class', 'volume_attributes_class'];
    for (const [state, bound] of [
      ['bound', true],
      ['unbound', false],
    ] as const) {
      this.#count(
        volumes,
        `pv_collector_${state}_pv_count`,
        `Volumes that are ${state}.`,
        ['storage_class'],
        (volume) => ((volume.phase === 'Bound') === bound ? { storage_class: volume.className } : undefined),
      );
      this.#count(
        claims,
        `pv_collector_${state}_pvc_count`,
        `Claims that are ${state}.`,
        claimLabels,
        ({ phase, namespace, className, attributesClass }) =>
          (phase === 'Bound') === bound
            ? { namespace, storage_class: className ?? '', volume_attributes_class: attributesClass }
            : undefined,
      );
    }
    this.#count(
      volumes,
      'pv_collector_total_pv_count',
      'All volumes.',
      ['plugin_name', 'volume_mode'],
      ({ source, volumeMode }) => ({
        plugin_name: PLUGINS[source.type] ?? 'N/A',
        volume_mode: volumeMode,
      }),
    );

    // A histogram's labels stay for good, so they come from the class and not from what a tenant wrote on the claim.
    const provisionerOf = ({ phase, annotations, className = '' }: Claim, earlier?: string): string | undefined => {
      if (phase !== 'Pending' || !(STORAGE_PROVISIONER in annotations)) return undefined;
      // The class may be deleted while its provisioner is at work.
      const plugin = classes.get(className)?.provisioner ?? earlier;
      return migratedDriver(plugin) ?? plugin;
    };
    this.#time(claims, 'provision', provisionerOf, (claim) => claim?.phase === 'Bound');
    const deleterOf = ({ phase, reclaimPolicy, annotations, source }: Volume): string | undefined =>
      reclaimPolicy === 'Delete' && (phase === 'Released' || phase === 'Failed')
        ? (annotations[MIGRATED_TO] ?? annotations[PROVISIONED_BY] ?? source.driver ?? 'N/A')
        : undefined;
    this.#time(volumes, 'delete', deleterOf, (volume) => !volume);
  }

  countError(plugin: string, operation: 'provision' | 'delete'): void {
    for (const counter of this.#errors) counter.inc({ plugin_name: plugin, operation_name: operation });
  }

  async countDefaultClass(write: Promise<unknown>): Promise<void> {
    this.#defaultClass.inc();
    await write.catch((error: unknown) => {
      this.#defaultClassErrors.inc();
      throw error;
    });
  }

  #count<T extends Meta>(
    objects: CachedClient<T>,
    name: string,
    help: string,
    labelNames: string[],
    labelsOf: (item: T) => Labels | undefined,
  ): void {
    // The first scrape counts everything, so that a new leader need not.
    let tally: Tally | undefined;
    const add = (item: T | undefined, amount: number): void => {
      const labels = item && labelsOf(item);
      if (labels) tally?.add(labels, amount);
    };
    const samples = (): Iterable<Sample> => {
      if (tally) return tally.samples();
      tally = new Tally();
      for (const item of objects.values()) add(item, 1);
      objects.onChange((_either, before, after) => {
        add(after, 1);
        add(before, -1);
      });
      return tally.samples();
    };
    this.#context.metrics.gauge(name, help, labelNames, samples, this.#context.signal);
  }

  /** Times an external provision or delete, which lasts as long as `pluginOf` returns a plugin for the object. */
  #time<T extends Meta>(
    objects: CachedClient<T>,
    operation: string,
    pluginOf: (item: T, earlier?: string) => string | undefined,
    succeeded: (item: T | undefined) => boolean,
  ): void {
    const { metrics, clock } = this.#context;
    const seconds = metrics.histogram(
      'volume_operation_total_seconds',
      'Time to provision or delete a volume, end to end.',
      ['plugin_name', 'operation_name'],
    );
    const running = new Map<string, { plugin: string; since: number }>();
    const note = (uid: string, item: T | undefined): void => {
      const began = running.get(uid);
      const plugin = item && pluginOf(item, began?.plugin);
      if (plugin !== undefined) return void running.set(uid, began ?? { plugin, since: clock.monotonic() });
      running.delete(uid);
      if (began && succeeded(item))
        seconds.observe(
          { plugin_name: labelValue(began.plugin), operation_name: operation },
          (clock.monotonic() - began.since) / 1000,
        );
    };
    for (const item of objects.values()) if (pluginOf(item) !== undefined) note(item.uid, item);
    objects.onChange(({ uid }, _before, after) => note(uid, after));
  }
}
