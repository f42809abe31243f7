import { readFileSync } from 'node:fs';
import { Agent, request } from 'node:https';
import { createInterface } from 'node:readline';

const GROUPS = {
  v1: [
    'Namespace',
    'Node',
    'Pod',
    'Event',
    'Secret',
    'ServiceAccount',
    'ConfigMap',
    'PersistentVolume',
    'PersistentVolumeClaim',
  ],
  'storage.k8s.io/v1': ['StorageClass', 'CSIDriver', 'CSINode', 'VolumeAttachment', 'VolumeAttributesClass'],
  'coordination.k8s.io/v1': ['Lease'],
  'rbac.authorization.k8s.io/v1': ['Role', 'RoleBinding', 'ClusterRole', 'ClusterRoleBinding'],
  'admissionregistration.k8s.io/v1': [
    'ValidatingWebhookConfiguration',
    'MutatingWebhookConfiguration',
    'ValidatingAdmissionPolicy',
    'ValidatingAdmissionPolicyBinding',
  ],
};
const MERGE = 'application/merge-patch+json';

const versionOf = ({ kind, apiVersion }) =>
  apiVersion ?? Object.keys(GROUPS).find((group) => GROUPS[group].includes(kind));

function pathOf(object, named = true) {
  const { namespace, name } = object.metadata ?? {};
  const version = versionOf(object);
  const plural = `${object.kind.toLowerCase().replace(/s$/, 'se').replace(/y$/, 'ie')}s`;
  return [version === 'v1' ? '/api' : '/apis', version, namespace && `namespaces/${namespace}`, plural, named && name]
    .filter(Boolean)
    .join('/');
}

/** The tests' own way to the API server, which shares no code with the product's. Objects name themselves by kind and metadata. */
export function apiOf({ port, token, caFile }) {
  const ca = readFileSync(caFile);
  const pool = new Agent({ keepAlive: true, maxSockets: 64, timeout: 30_000, ca });
  const watches = new Set();
  const open = (method, path, { body, type = 'application/json', ...options } = {}) =>
    new Promise((resolve, reject) => {
      const headers = { authorization: `Bearer ${token}`, 'user-agent': 'test', ...(body && { 'content-type': type }) };
      request({ host: '127.0.0.1', port, method, path, headers, ca, agent: pool, ...options }, resolve)
        .on('error', reject)
        .end(body && JSON.stringify(body));
    });

  async function text(method, path, body, type) {
    const response = await open(method, path, { body, type });
    const reply = Buffer.concat(await response.toArray()).toString();
    if (response.statusCode >= 300)
      throw Object.assign(new Error(`${method} ${path}: ${reply.slice(0, 500)}`), { status: response.statusCode });
    return reply;
  }
  const json = async (...args) => JSON.parse(await text(...args));
  const unlessAbsent = (error) => {
    if (error.status !== 404) throw error;
  };
  const listOf = (kind, { namespace, ...query } = {}) =>
    json('GET', `${pathOf({ kind, metadata: { namespace } })}?${new URLSearchParams(query)}`);

  return {
    text,
    json,
    create: (object) => json('POST', pathOf(object, false), { apiVersion: versionOf(object), ...object }),
    get: (object) => json('GET', pathOf(object)).catch(unlessAbsent),
    /** `options` holds `namespace` and any query parameter. */
    list: async (kind, options) => (await listOf(kind, options)).items.map((item) => ({ kind, ...item })),
    patch: (object, patch) => json('PATCH', pathOf(object), patch, MERGE),
    patchStatus: (object, status) => json('PATCH', `${pathOf(object)}/status`, { status }, MERGE),
    remove: (object, gracePeriodSeconds = 0) =>
      json('DELETE', `${pathOf(object)}?gracePeriodSeconds=${gracePeriodSeconds}`).catch(unlessAbsent),

    /** Calls back for every change from now on, until the returned function is called. After a gap, each object comes again as SYNC. */
    async watch(kind, onEvent) {
      const stop = new AbortController();
      let { resourceVersion } = (await listOf(kind, { limit: 1 })).metadata;
      async function follow() {
        const input = await open('GET', `${pathOf({ kind })}?watch=true&resourceVersion=${resourceVersion}`, {
          agent: false,
          signal: stop.signal,
        });
        for await (const line of createInterface({ input })) {
          const { type, object } = JSON.parse(line);
          const relisted = type === 'ERROR' && (await listOf(kind));
          resourceVersion = (relisted || object).metadata.resourceVersion ?? resourceVersion;
          if (relisted) relisted.items.forEach((item) => onEvent('SYNC', { kind, ...item }));
          else if (type) onEvent(type, object);
        }
      }
      void (async () => {
        while (!stop.signal.aborted)
          await follow().catch(() => stop.signal.aborted || new Promise((resolve) => setTimeout(resolve, 200)));
      })();
      watches.add(stop);
      return () => stop.abort();
    },

    close() {
      for (const stop of watches) stop.abort();
      pool.destroy();
    },
  };
}
