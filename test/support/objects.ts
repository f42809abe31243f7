import { Store } from '../../pkg/cache/store.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { projectPod } from '../../pkg/model/pod.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { projectVolume } from '../../pkg/model/volume.ts';

const meta = (name, metadata, namespace) => ({
  name,
  namespace,
  uid: `uid-${name}`,
  resourceVersion: '1',
  ...metadata,
});

/** API objects with the usual fields filled in. Each takes a name and `{ metadata, status, ...spec }`. */
export const wire = {
  volume: (
    name,
    { metadata, status, size = '1Gi', source = { csi: { driver: 'd.example.com', volumeHandle: name } }, ...spec } = {},
  ) => ({
    metadata: meta(name, metadata),
    spec: { accessModes: ['ReadWriteOnce'], capacity: { storage: size }, ...source, ...spec },
    status: { phase: 'Available', ...status },
  }),
  claim: (name, { metadata, status, size = '1Gi', ...spec } = {}) => ({
    metadata: meta(name, metadata, 'ns'),
    spec: { accessModes: ['ReadWriteOnce'], resources: { requests: { storage: size } }, ...spec },
    status: { phase: 'Pending', ...status },
  }),
  pod: (name, claimName, { metadata, status, ...spec } = {}) => ({
    metadata: meta(name, metadata, 'ns'),
    spec: { volumes: [{ name: 'data', persistentVolumeClaim: { claimName } }], ...spec },
    status,
  }),
  storageClass: (name, { metadata, ...fields } = {}) => ({
    metadata: meta(name, metadata),
    provisioner: 'd.example.com',
    ...fields,
  }),
};

export const refTo = (name, uid = `uid-${name}`) => ({ namespace: 'ns', name, uid });

/** The caches that hold these API objects. */
export const storesOf = ({ volumes = [], claims = [], pods = [], classes = [] }) => ({
  volumes: new Store(volumes.map(projectVolume)),
  claims: new Store(claims.map(projectClaim)),
  pods: new Store(pods.map(projectPod)),
  classes: new Store(classes.map(projectStorageClass)),
});
