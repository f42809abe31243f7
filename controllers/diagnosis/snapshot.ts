import { Store } from '../../pkg/cache/store.ts';
import type { Client, Scope } from '../../pkg/kube/client.ts';
import { isForbidden, isNotFound } from '../../pkg/kube/errors.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { DetailedNodes, DetailedPods, Warnings } from '../../pkg/model/details.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import * as kinds from '../../pkg/model/kinds.ts';
import { keyOf, splitKey, type Meta } from '../../pkg/model/meta.ts';
import type { ClusterSnapshot, SnapshotTable } from '../../pkg/model/snapshot.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import type { WireObject } from '../../pkg/model/wire.ts';
import type { AttachView } from '../attach-detach/view.ts';
import { FreeVolumes } from '../pv-binder/match.ts';
import type { BinderView } from '../pv-binder/view.ts';

/** The objects of one kind that have been read so far. It asks for nothing twice. */
export class Table<T extends Meta> extends Store<T> implements SnapshotTable<T> {
  readonly kind: kinds.Kind<T>;
  hidden = false;
  readonly malformed = new Map<string, string>();
  /** Sees each object whole, before it is projected. */
  observer: ((wire: WireObject) => void) | undefined;
  readonly #client: Client;
  readonly #requests = new Map<string, Promise<void>>();

  constructor(kind: kinds.Kind<T>, client: Client) {
    super();
    this.kind = kind;
    this.#client = client;
  }

  lacks(key: string): boolean {
    return !this.hidden && !this.get(key) && !this.malformed.has(key);
  }

  add(wire: WireObject, keep: (item: T) => boolean = () => true): void {
    this.observer?.(wire);
    try {
      const item = this.kind.project(wire as never);
      // An object that was read by name is at least as new as one from a cached list.
      if (item && !this.get(keyOf(item)) && keep(item)) this.put(item);
    } catch (error) {
      const { name = '', namespace } = wire.metadata ?? {};
      this.malformed.set(keyOf({ name, namespace }), messageOf(error));
    }
  }

  async fetch(keys: Iterable<string>): Promise<void> {
    const wanted = [...keys].filter((key) => key && !this.get(key));
    await Promise.all(
      wanted.map((key) =>
        this.#once(key, async () => {
          const wire = await this.#client.get(this.kind.resource, splitKey(key));
          if (wire) this.add(wire);
        }),
      ),
    );
  }

  list(scope: Scope = {}, keep?: (item: T) => boolean): Promise<void> {
    return this.#once(JSON.stringify(scope), async () => {
      await this.#client.each(this.kind.resource, scope, (wire) => this.add(wire, keep));
    });
  }

  #once(id: string, read: () => Promise<void>): Promise<void> {
    const request =
      this.#requests.get(id) ??
      read().catch((error: unknown) => {
        if (isForbidden(error)) this.hidden = true;
        else if (!this.kind.optional || !isNotFound(error)) throw error;
      });
    this.#requests.set(id, request);
    return request;
  }
}

/** A part of the cluster at one moment, in the shape that the controllers' decisions read. */
export class Snapshot implements ClusterSnapshot, AttachView, BinderView {
  readonly pods;
  readonly claims;
  readonly volumes;
  readonly nodes;
  readonly attachments;
  readonly drivers;
  readonly csiNodes;
  readonly classes;
  readonly attributesClasses;
  readonly warnings;
  readonly forceDetachAfterMs: number | 'disabled';
  readonly dynamicProvisioning = true;
  readonly now: number;
  #free: FreeVolumes | undefined;

  constructor(client: Client, forceDetachAfterMs: number | 'disabled', now: number) {
    this.pods = new Table(DetailedPods, client);
    this.claims = new Table(kinds.Claims, client);
    this.volumes = new Table(kinds.Volumes, client);
    this.nodes = new Table(DetailedNodes, client);
    this.attachments = new Table(kinds.Attachments, client);
    this.drivers = new Table(kinds.CsiDrivers, client);
    this.csiNodes = new Table(kinds.CsiNodes, client);
    this.classes = new Table(kinds.StorageClasses, client);
    this.attributesClasses = new Table(kinds.AttributesClasses, client);
    this.warnings = new Table(Warnings, client);
    this.forceDetachAfterMs = forceDetachAfterMs;
    this.now = now;
  }

  get tables(): Pick<Table<Meta>, 'kind' | 'hidden' | 'malformed' | 'list'>[] {
    const { pods, claims, volumes, nodes, attachments, drivers, csiNodes, classes, attributesClasses, warnings } = this;
    return [pods, claims, volumes, nodes, attachments, drivers, csiNodes, classes, attributesClasses, warnings];
  }

  get seesAttachments(): boolean {
    return ![this.pods, this.claims, this.volumes, this.nodes, this.attachments, this.drivers].some(
      ({ hidden }) => hidden,
    );
  }

  freeMatch(claim: Claim): Volume | undefined {
    return (this.#free ??= new FreeVolumes(this.volumes.values())).best(claim);
  }
}
