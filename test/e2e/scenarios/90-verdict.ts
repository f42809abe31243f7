import assert from 'node:assert/strict';

export const title = 'RBAC refused no request, and the driver recorded no breach';
export const always = true;

export default function (cluster) {
  const requests = cluster.audit();
  assert.ok(requests.some(({ verb, objectRef }) => verb === 'patch' && objectRef.resource === 'persistentvolumes'));
  // A 403 that the authorizer allowed comes from a later check, such as admission.
  const refused = requests
    .filter(({ stageTimestamp }) => !cluster.wasRevoking(Date.parse(stageTimestamp)))
    .filter(({ annotations, responseStatus }) => {
      return annotations?.['authorization.k8s.io/decision'] === 'forbid' || responseStatus?.code === 403;
    })
    .map(({ user, verb, requestURI }) => `${user.username} ${verb} ${requestURI}`);
  assert.deepEqual([...new Set(refused)], []);
  assert.deepEqual(cluster.backend.breaches(), []);
}
