import {
  ATTACHMENT_FIELDS,
  NODE_FIELDS,
  UPSTREAM_MANAGER,
  VOLUME_FIELDS,
  type OwnField,
} from '../../pkg/model/authorship.ts';
import { warning } from '../../pkg/model/decision.ts';
import { Attachments, Nodes, Volumes, type Kind } from '../../pkg/model/kinds.ts';
import { keyOf, type Meta } from '../../pkg/model/meta.ts';
import type { Context, Controller } from '../../pkg/runtime/controller.ts';
import { upstreamFlag } from '../doctor/upstream-flag.ts';

/** Watches one field. With no `valueOf`, the field never changes, and it is the object's creation that counts. */
type Watch = <T extends Meta & { readonly setByUpstream: number }>(
  kind: Kind<T>,
  field: OwnField,
  valueOf?: (item: T) => string | undefined,
) => void;

export function attachDetachFields(watch: Watch): void {
  watch(Attachments, ATTACHMENT_FIELDS.attacher);
  watch(Nodes, NODE_FIELDS.attached, (node) => [...node.attached].sort().join());
}

/** A client chooses its own field manager, and can write managedFields. So nothing on a tenant's claim is evidence. */
export function binderFields(watch: Watch): void {
  watch(Volumes, VOLUME_FIELDS.claimRef, (volume) => volume.claimRef?.uid);
  watch(Volumes, VOLUME_FIELDS.phase, (volume) => volume.phase);
}

/** The counter tells how often. One event and log line in this time tells the rest. */
const QUIET_MS = 60_000;

function watcherFor(controller: string, context: Context): Watch {
  const { clock, log, metrics, record } = context;
  const writes = metrics.counter(
    'volume_controllers_foreign_writes_total',
    "Changes that kube-controller-manager made to a running controller's fields.",
    ['controller'],
  );
  writes.inc({ controller }, 0);
  let toldAt = -Infinity;
  /** A kubelet can pose as anyone on its own Node. It takes a second Node to show a controller at work. */
  let firstNode: string | undefined;
  return (kind, { bit, path }, valueOf) =>
    context.collection(kind).onChange((_either, before, after) => {
      if (!after || !(after.setByUpstream & bit)) return;
      // Times would mislead: an entry from before the switch-over is dated anew whenever another of
      // kube-controller-manager's controllers writes to the object. So the value itself must have changed.
      if (valueOf ? !before || valueOf(before) === valueOf(after) : before) return;
      if (kind.resource === Nodes.resource && (firstNode ??= after.name) === after.name) return;
      writes.inc({ controller });
      if (clock.monotonic() - toldAt < QUIET_MS) return;
      toldAt = clock.monotonic();
      const field = path.map((step) => step.slice(2)).join('.');
      const message = `${UPSTREAM_MANAGER} wrote ${field} while volume-controllers runs ${controller}. Stop one of them; to stop the built-in one, give it ${upstreamFlag([controller])}`;
      log.error('two writers', { resource: kind.resource.plural, key: keyOf(after), why: message });
      record(warning(kind.resource, after, 'TwoWriters', message));
    });
}

/** The same controller, which also raises the alarm if its built-in counterpart is still at work. */
export function withWriterWatch(controller: Controller, fields: (watch: Watch) => void): Controller {
  return {
    ...controller,
    start(context) {
      controller.start(context);
      if (!context.dryRun) fields(watcherFor(controller.name, context));
    },
  };
}
