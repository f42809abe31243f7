import { SEQUENCE_ID } from './side.ts';

export const RESYNC = 'parity.example.com/resync';

/** Fields that differ between any two clusters. */
const VOLATILE = /^(resourceVersion|managedFields|generation|creationTimestamp|time|last\w+Time)$/;
/** Only whether these are set is compared. */
const FREE_TEXT = /^(deletionTimestamp|message)$/;
const EVENT_ALLOWANCE = 25;

function flatten(value, path, uids, into) {
  if (typeof value !== 'object' || value === null) return void (into[path] = uids.get(value) ?? value);
  for (const [key, inner] of Object.entries(value)) {
    if (VOLATILE.test(key) || key === RESYNC) continue;
    if (FREE_TEXT.test(key)) into[`${path} ${key}`] = 'set';
    else if (key === 'finalizers') for (const name of inner) into[`${path} finalizer ${name}`] = true;
    else if (key === 'volumesAttached')
      for (const { name, devicePath } of inner) into[`${path} attached ${name}`] = devicePath;
    else flatten(inner, `${path} ${key}`, uids, into);
  }
}

/** A sequence's objects and event reasons on one side, as `{ 'Kind/name field field': value }`. */
export function snapshot(side, id) {
  const { objects, uids } = side.stateOf(id);
  const fields = {};
  for (const [key, object] of objects) {
    if (object.kind === 'Event') {
      const { involvedObject: about, type, reason, source } = object;
      fields[`Event ${about.kind}/${about.name} ${type} ${reason} from ${source.component}`] = true;
    } else {
      // Whether an object is the first or second of its name is not compared: a recycler pod may be made again.
      flatten({ ...object, metadata: { ...object.metadata, uid: undefined } }, key, uids, fields);
      fields[key] = true;
    }
  }
  return fields;
}

/** Whether the side's recorder has begun to drop events like this one, as it does after 25 about one object. */
export function isThrottled(side, id, path) {
  const sent = side
    .all(id, 'Event')
    .filter(({ involvedObject: { kind, name }, type }) => path.startsWith(`Event ${kind}/${name} ${type} `));
  return sent.reduce((sum, { count }) => sum + count, 0) >= EVENT_ALLOWANCE;
}

/** The paths at which two snapshots differ. An object that one side lacks counts once. */
export function compare(upstream, ours) {
  const isShared = (path) => upstream[path] === ours[path];
  return [...new Set([...Object.keys(upstream), ...Object.keys(ours)])]
    .filter((path) => !isShared(path) && (!path.includes(' ') || isShared(path.split(' ')[0])))
    .sort()
    .map((path) => ({ path, upstream: upstream[path], ours: ours[path] }));
}

/** Upstream serves the old name up to 1.35, and the new one after. */
const RENAMED = { volume_operation_errors_total: 'volume_operation_total_errors' };

const VOLUME_METRIC =
  /^(pv_collector_|storage_(count|operation)|attach_?detach_|volume_operation_|retroactive_|ephemeral_volume_)/;

/**
 * The volume metrics of a scrape, by the sequence that their labels name, or else under `shared`. A gauge is
 * compared by value. Counts of operations depend on retries, so of those only the series is.
 */
export function readMetrics(text) {
  const bySequence = new Map();
  for (const line of text.split('\n')) {
    const [, name, labels = '', value] = (VOLUME_METRIC.test(line) && /^(\w+)(?:\{(.*)\})? (\S+)$/.exec(line)) || [];
    if (!name || /_(bucket|sum)$/.test(name) || Number(value) === 0) continue;
    const id = SEQUENCE_ID.exec(labels)?.[0] ?? 'shared';
    const series = `Metric ${RENAMED[name] ?? name} ${labels.split(',').sort().join()}`;
    const isGauge = /^(pv_collector|storage_count|attachdetach_controller_total)/.test(name);
    if (!bySequence.has(id)) bySequence.set(id, {});
    bySequence.get(id)[series] = isGauge ? Number(value) : true;
  }
  return bySequence;
}
