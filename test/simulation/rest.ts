import { keyOf, Refusal } from './memory-api.ts';

const PATH = /^\/(?:api|apis\/[^/]+)\/v1(?:\/namespaces\/([^/?]+))?\/([^/?]+)(?:\/([^/?]+))?(\/status)?(?:\?(.*))?$/;

/** What a request of the product's client asks for. */
export function readRequest({ method, path, body }) {
  const [, namespace, plural, name, status, search = ''] = PATH.exec(path);
  const query = {};
  for (const pair of search.split('&')) {
    const [key, value = ''] = pair.split('=');
    query[key] = decodeURIComponent(value);
  }
  const key = name && keyOf({ metadata: { namespace, name } });
  return { method, plural, namespace, key, subresource: status && 'status', query, body: body && JSON.parse(body) };
}

function selectorOf({ namespace, query: { fieldSelector } }) {
  const terms = (fieldSelector?.split(',') ?? []).map((term) => /^(\w+)\.(\w+)=(.*)$/.exec(term).slice(1));
  return (object) =>
    (!namespace || object.metadata.namespace === namespace) &&
    terms.every(([section, field, value]) => object[section][field] === value);
}

/** The items of a page do not say their kind, though the same objects do on a watch or when read alone. */
const asItem = (object) => (object.kind ? { ...object, kind: undefined, apiVersion: undefined } : object);

/** Every page of a list shows the objects as they were at its first. */
function listPage(api, call, pageSize, listAt) {
  const [version, start] = call.query.continue?.split(':').map(Number) ?? [listAt, 0];
  if (call.query.continue && version < api.compacted)
    throw new Refusal(410, 'the provided continue parameter is too old');
  const objects = new Map(api.list(call.plural).map((object) => [keyOf(object), object]));
  for (const { plural, key, before } of api.changes.slice(version - 1).reverse())
    if (plural === call.plural) objects.set(key, before);
  const selects = selectorOf(call);
  const all = [...objects.keys()]
    .sort()
    .flatMap((key) => objects.get(key) ?? [])
    .filter(selects);
  const end = start + Math.min(pageSize, Number(call.query.limit));
  const metadata = { resourceVersion: String(version), continue: end < all.length ? `${version}:${end}` : undefined };
  return { metadata, items: all.slice(start, end).map(asItem) };
}

function perform(api, call, { by, pageSize = Infinity, listAt = api.version }) {
  const { method, plural, key, subresource, body } = call;
  if (method === 'POST') return api.create(plural, body, by);
  if (method === 'PUT' && plural === 'leases' && !api.get(plural, key)) return api.create(plural, body, by);
  if (method === 'PUT') return api.update(plural, key, body, subresource, by);
  if (method === 'PATCH') return api.patch(plural, key, body, subresource, by);
  if (method === 'DELETE') return api.delete(plural, key, body, by);
  if (!key) return listPage(api, call, pageSize, listAt);
  const object = api.get(plural, key);
  if (!object) throw new Refusal(404, `${plural} "${key}" not found`);
  return object;
}

export const refusal = (code, message) => ({ status: code, object: new Refusal(code, message) });

/** Serves any request but a watch. */
export function serve(api, call, options = {}) {
  try {
    return { status: call.method === 'POST' ? 201 : 200, object: perform(api, call, options) };
  } catch (error) {
    if (error instanceof Refusal) return { status: error.code, object: error };
    throw error;
  }
}

const line = (type, object) => Buffer.from(`${JSON.stringify({ type, object })}\n`);
export const bookmarkLine = (version) => line('BOOKMARK', { metadata: { resourceVersion: String(version) } });
export const expiredLine = () => line('ERROR', new Refusal(410, 'too old resource version'));

/** Calls back with each line of a watch and the change that it tells of. Returns how to end it. */
export function watch(api, call, send) {
  const from = call.query.sendInitialEvents ? api.version : Number(call.query.resourceVersion);
  if (from < api.compacted) {
    send(expiredLine());
    return () => undefined;
  }
  const selects = selectorOf(call);
  if (call.query.sendInitialEvents) {
    for (const object of api.list(call.plural).filter(selects)) send(line('ADDED', object));
    const metadata = { resourceVersion: String(from), annotations: { 'k8s.io/initial-events-end': 'true' } };
    send(line('BOOKMARK', { metadata }), { version: from });
  }
  const tell = (change) => {
    const { plural, before, after, last } = change;
    if (plural === call.plural && selects(last))
      send((change.line ??= line(after ? (before ? 'MODIFIED' : 'ADDED') : 'DELETED', last)), change);
  };
  api.changes.slice(from - 1).forEach(tell);
  return api.onChange(tell);
}
