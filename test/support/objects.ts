import { Store } from '../../pkg/cache/store.ts';
import { projectClaim } from '../../pkg/model/claim.ts';
import { projectPod } from '../../pkg/model/pod.ts';
import { projectStorageClass } from '../../pkg/model/storage-class.ts';
import { projectVolume } from '../../pkg/model/volume.ts';
import { buildersFor, uses } from './builders.ts';

const build = buildersFor({ namespace: 'ns', driver: 'd.example.com' });

function stored(object, status = object.status) {
  const { metadata } = object;
  return { ...object, metadata: { uid: `uid-${metadata.name}`, resourceVersion: '1', ...metadata }, status };
}

/** The objects of builders.ts as an API server would return them, with a UID and a status. */
export const wire = {
  volume: (name, { status, ...options } = {}) => stored(build.volume(name, options), { phase: 'Available', ...status }),
  claim: (name, { status, ...options } = {}) => stored(build.claim(name, options), { phase: 'Pending', ...status }),
  pod: (name, claimName, { status, ...options } = {}) =>
    stored(build.pod(name, undefined, [{ name: 'data', ...uses(claimName) }], options), status),
  node: (name, options) => stored(build.node(name, options)),
  attachment: (volume, node, { status, ...options } = {}) => stored(build.attachment(volume, node, options), status),
  storageClass: (name, fields) => stored(build.storageClass(name, fields)),
  attributesClass: (name, fields) => stored(build.attributesClass(name, fields)),
  csiDriver: (name, spec) => stored(build.csiDriver(name, spec)),
  csiNode: (name, options) => stored(build.csiNode(name, options)),
};

export const refTo = (name, uid = `uid-${name}`) => ({ namespace: 'ns', name, uid });

export const storeOf = (kind, ...objects) => new Store(objects.filter(Boolean).map(kind.project));

/** The caches that hold these API objects. */
export const storesOf = ({ volumes = [], claims = [], pods = [], classes = [] }) => ({
  volumes: new Store(volumes.map(projectVolume)),
  claims: new Store(claims.map(projectClaim)),
  pods: new Store(pods.map(projectPod)),
  classes: new Store(classes.map(projectStorageClass)),
});
