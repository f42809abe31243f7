import { isDeepStrictEqual } from 'node:util';

export class Refusal {
  constructor(code, message) {
    Object.assign(this, { kind: 'Status', status: 'Failure', code, message });
  }
}

/** What a new object's status is, whatever was sent. A Node keeps the one that it came with. */
const FIRST_STATUS = {
  persistentvolumes: { phase: 'Pending' },
  persistentvolumeclaims: { phase: 'Pending' },
  pods: { phase: 'Pending' },
  volumeattachments: { attached: false },
};

export const keyOf = ({ metadata: { namespace, name } }) => (namespace ? `${namespace}/${name}` : name);
export const timestamp = (time) => `${new Date(time).toISOString().slice(0, 19)}Z`;

const STRING_MAPS = ['annotations', 'attachmentMetadata'];

/** A JSON merge patch. Kubernetes stores no empty list or string map, so they go too. */
function merge(target, patch) {
  if (typeof patch !== 'object' || Array.isArray(patch)) return patch;
  const merged = { ...target };
  for (const key in patch) {
    if (patch[key] === undefined) continue;
    const value = patch[key] === null ? null : merge(merged[key], patch[key]);
    const isEmpty = Array.isArray(value)
      ? !value.length
      : STRING_MAPS.includes(key) && !Object.keys(value ?? {}).length;
    if (value !== null && !isEmpty) merged[key] = value;
    else if (key in merged) delete merged[key];
  }
  return merged;
}

/**
 * The storage rules of kube-apiserver, as far as the controllers meet them. Objects are never changed in place, and
 * every change is kept: `{ version, at, plural, key, before, after, last, by }`, where `by` is the request of a
 * controller that made it, and `last` is the object as a watch shows it.
 */
export class MemoryApi {
  version = 1;
  changes = [];
  /** No watch or list can go on from before this version. */
  compacted = 0;
  /** Counts the times that every request under way was cut off. */
  generation = 0;
  restoredAt = -Infinity;
  #now;
  #tables = new Map();
  #histories = new Map();
  #listeners = new Set();

  constructor(now) {
    this.#now = now;
  }

  #table(plural) {
    return this.#tables.get(plural) ?? this.#tables.set(plural, new Map()).get(plural);
  }

  onChange(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  get(plural, key) {
    return this.#table(plural).get(key);
  }

  list(plural) {
    return [...this.#table(plural).values()];
  }

  /** Every change of the objects that have had this name, oldest first. */
  history(plural, key) {
    return this.#histories.get(`${plural} ${key}`) ?? [];
  }

  create(plural, object, by) {
    const key = keyOf(object);
    if (this.get(plural, key)) throw new Refusal(409, `${plural} "${key}" already exists`);
    const metadata = {
      ...object.metadata,
      uid: `uid-${this.version + 1}.${this.generation}`,
      creationTimestamp: timestamp(this.#now()),
    };
    return this.#commit(plural, key, { ...object, metadata, status: FIRST_STATUS[plural] ?? object.status }, by);
  }

  patch(plural, key, patch, subresource, by) {
    return this.update(plural, key, merge(this.#existing(plural, key), patch), subresource, by);
  }

  update(plural, key, sent, subresource, by) {
    const before = this.#existing(plural, key);
    const { resourceVersion = before.metadata.resourceVersion } = sent.metadata;
    if (resourceVersion !== before.metadata.resourceVersion) throw new Refusal(409, `${key} has been modified`);
    const { uid, creationTimestamp } = before.metadata;
    const keepsMetadata = subresource && plural === 'volumeattachments';
    const metadata = keepsMetadata ? before.metadata : { ...sent.metadata, uid, creationTimestamp, resourceVersion };
    const after = subresource
      ? { ...before, metadata, status: sent.status }
      : { ...sent, metadata, status: before.status };
    if (
      plural === 'persistentvolumeclaims' &&
      before.spec.volumeName &&
      before.spec.volumeName !== after.spec.volumeName
    )
      throw new Refusal(422, 'spec is immutable after creation');
    if (isDeepStrictEqual(before, after)) return before;
    if (!metadata.deletionTimestamp || metadata.finalizers?.length || metadata.deletionGracePeriodSeconds)
      return this.#commit(plural, key, after, by);
    this.#commit(plural, key, undefined, by);
    return after;
  }

  delete(plural, key, { preconditions = {}, gracePeriodSeconds = 30 } = {}, by) {
    const before = this.#existing(plural, key);
    const { metadata, spec, status } = before;
    for (const field of ['uid', 'resourceVersion'])
      if ((preconditions[field] ?? metadata[field]) !== metadata[field])
        throw new Refusal(409, `Precondition failed: ${field}`);
    const isGraceful = plural === 'pods' && spec.nodeName && !['Succeeded', 'Failed'].includes(status.phase);
    const grace = isGraceful ? Math.min(gracePeriodSeconds, metadata.deletionGracePeriodSeconds ?? Infinity) : 0;
    if (!grace && !metadata.finalizers?.length) return this.#commit(plural, key, undefined, by);
    if (metadata.deletionGracePeriodSeconds === grace) return before;
    const marks = { deletionTimestamp: timestamp(this.#now() + grace * 1000), deletionGracePeriodSeconds: grace };
    return this.#commit(plural, key, merge(before, { metadata: marks }), by);
  }

  /** An etcd restore: what came after this version never happened, and its numbers are used again. */
  restore(version) {
    for (const { plural, key, before } of this.changes.splice(version - 1).reverse()) {
      this.history(plural, key).pop();
      if (before) this.#table(plural).set(key, before);
      else this.#table(plural).delete(key);
    }
    this.compacted = Math.min(this.compacted, version);
    Object.assign(this, { version, generation: this.generation + 1, restoredAt: this.#now() });
  }

  #existing(plural, key) {
    const object = this.get(plural, key);
    if (!object) throw new Refusal(404, `${plural} "${key}" not found`);
    return object;
  }

  #commit(plural, key, object, by) {
    const before = this.get(plural, key);
    const version = ++this.version;
    const source = object ?? before;
    const last = { ...source, metadata: { ...source.metadata, resourceVersion: String(version) } };
    const change = { version, at: this.#now(), plural, key, before, after: object && last, last, by };
    if (object) this.#table(plural).set(key, last);
    else this.#table(plural).delete(key);
    this.changes.push(change);
    const history = this.history(plural, key);
    if (history.push(change) === 1) this.#histories.set(`${plural} ${key}`, history);
    for (const listener of this.#listeners) listener(change);
    return last;
  }
}
