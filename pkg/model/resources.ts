/** A collection in the Kubernetes API. */
export interface Resource {
  readonly apiVersion: string;
  readonly kind: string;
  readonly plural: string;
}

const resource = (apiVersion: string, kind: string, plural: string): Resource => ({ apiVersion, kind, plural });
const STORAGE = 'storage.k8s.io/v1';

export const PERSISTENT_VOLUMES = resource('v1', 'PersistentVolume', 'persistentvolumes');
export const PERSISTENT_VOLUME_CLAIMS = resource('v1', 'PersistentVolumeClaim', 'persistentvolumeclaims');
export const PODS = resource('v1', 'Pod', 'pods');
export const NODES = resource('v1', 'Node', 'nodes');
export const EVENTS = resource('v1', 'Event', 'events');
export const SECRETS = resource('v1', 'Secret', 'secrets');
export const NAMESPACES = resource('v1', 'Namespace', 'namespaces');
export const SERVICE_ACCOUNTS = resource('v1', 'ServiceAccount', 'serviceaccounts');
export const STATEFUL_SETS = resource('apps/v1', 'StatefulSet', 'statefulsets');
export const DEPLOYMENTS = resource('apps/v1', 'Deployment', 'deployments');
export const JOBS = resource('batch/v1', 'Job', 'jobs');
export const VOLUME_SNAPSHOTS = resource('snapshot.storage.k8s.io/v1', 'VolumeSnapshot', 'volumesnapshots');
export const STORAGE_CAPACITIES = resource(STORAGE, 'CSIStorageCapacity', 'csistoragecapacities');
export const LEASES = resource('coordination.k8s.io/v1', 'Lease', 'leases');
export const VOLUME_ATTACHMENTS = resource(STORAGE, 'VolumeAttachment', 'volumeattachments');
export const STORAGE_CLASSES = resource(STORAGE, 'StorageClass', 'storageclasses');
export const CSI_DRIVERS = resource(STORAGE, 'CSIDriver', 'csidrivers');
export const CSI_NODES = resource(STORAGE, 'CSINode', 'csinodes');
export const VOLUME_ATTRIBUTES_CLASSES = resource(STORAGE, 'VolumeAttributesClass', 'volumeattributesclasses');
