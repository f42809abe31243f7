export const SIZES = 'volume-controllers/claim-sizes';
export const LIMIT = 'volume-controllers/grow-limit';

/** A StatefulSet's manifest. `templates` has each template's size by its name. */
export const setManifest = ({ id }, name, templates, { metadata, ...spec } = {}) => ({
  apiVersion: 'apps/v1',
  kind: 'StatefulSet',
  metadata: { namespace: id, name, ...metadata },
  spec: {
    replicas: 2,
    podManagementPolicy: 'Parallel',
    selector: { matchLabels: { app: name } },
    template: { metadata: { labels: { app: name } }, spec: { containers: [{ name: 'app', image: 'app' }] } },
    volumeClaimTemplates: Object.entries(templates).map(([template, storage]) => ({
      metadata: { name: template },
      spec: { accessModes: ['ReadWriteOnce'], storageClassName: id, resources: { requests: { storage } } },
    })),
    ...spec,
  },
});

export const asking = (sizes) => ({ metadata: { annotations: { [SIZES]: sizes } } });

/** What each claim of a world requests, by name. */
export async function requests(w) {
  const claims = await w.api.list('PersistentVolumeClaim', { namespace: w.id });
  return Object.fromEntries(claims.map(({ metadata, spec }) => [metadata.name, spec.resources.requests.storage]));
}

/** Plays the binder, as far as a claim's growth depends on it. */
export async function markBound(api, claim) {
  await api.patch(claim, { spec: { volumeName: claim.metadata.uid } });
  return api.patchStatus(claim, { phase: 'Bound', capacity: claim.spec.resources.requests });
}
