import { createHash } from 'node:crypto';

export const MANAGED = 'volumes.kubernetes.io/controller-managed-attach-detach';
export const OUT_OF_SERVICE = { key: 'node.kubernetes.io/out-of-service', value: 'nodeshutdown', effect: 'NoExecute' };

export const diskOf = ({ spec: { csi } }) => `kubernetes.io/csi/${csi.driver}^${csi.volumeHandle}`;

/** A reference to the VolumeAttachment that Kubernetes would make. */
export function attachmentRef({ spec: { csi } }, node) {
  const digest = createHash('sha256').update(`${csi.volumeHandle}${csi.driver}${node.metadata.name}`).digest('hex');
  return { kind: 'VolumeAttachment', metadata: { name: `csi-${digest}` } };
}

export const uses = (claimName) => ({ persistentVolumeClaim: { claimName } });

/**
 * Builders of API objects, as a client would send them. Most take a name and then `{ metadata, ...spec }`. `prefix`
 * goes before the names of volumes and nodes, which no namespace keeps apart.
 */
export function buildersFor({ namespace, driver, className, prefix = '' }) {
  const common = () => ({ storageClassName: className, accessModes: ['ReadWriteOnce'] });
  const claimSpec = ({ size = '1Gi', ...spec } = {}) => ({
    ...common(),
    resources: { requests: { storage: size } },
    ...spec,
  });

  return {
    claimSpec,
    claim: (name, { metadata, ...spec } = {}) => ({
      kind: 'PersistentVolumeClaim',
      metadata: { name, namespace, ...metadata },
      spec: claimSpec(spec),
    }),
    volume: (name, { metadata, size = '1Gi', source = { csi: { driver, volumeHandle: name } }, ...spec } = {}) => ({
      kind: 'PersistentVolume',
      metadata: { name: `${prefix}${name}`, ...metadata },
      spec: { ...common(), capacity: { storage: size }, ...source, ...spec },
    }),
    node: (name, { metadata, status, ...spec } = {}) => ({
      kind: 'Node',
      metadata: { name: `${prefix}${name}`, annotations: { [MANAGED]: 'true' }, ...metadata },
      spec,
      status: { conditions: [{ type: 'Ready', status: 'True' }], ...status },
    }),
    /** Each of `sources` is a claim or a pod's volume source. */
    pod(name, nodeName, sources, { metadata, ...spec } = {}) {
      const volumes = sources.map((each, index) => ({
        name: `v${index}`,
        ...(each.kind ? uses(each.metadata.name) : each),
      }));
      const volumeMounts = volumes.map((volume) => ({ name: volume.name, mountPath: `/${volume.name}` }));
      return {
        kind: 'Pod',
        metadata: { name, namespace, ...metadata },
        spec: { nodeName, containers: [{ name: 'app', image: 'app', volumeMounts }], volumes, ...spec },
      };
    },
    attachment: (
      volume,
      node,
      { metadata, source = { persistentVolumeName: volume.metadata.name }, ...spec } = {},
    ) => ({
      kind: 'VolumeAttachment',
      metadata: { name: metadata?.name ?? attachmentRef(volume, node).metadata.name, ...metadata },
      spec: { attacher: driver, nodeName: node.metadata.name, source, ...spec },
    }),
    storageClass: (name, { metadata, ...fields } = {}) => ({
      kind: 'StorageClass',
      metadata: { name, ...metadata },
      provisioner: driver,
      ...fields,
    }),
    attributesClass: (name, fields) => ({
      kind: 'VolumeAttributesClass',
      metadata: { name },
      driverName: driver,
      ...fields,
    }),
    csiDriver: (name, spec) => ({ kind: 'CSIDriver', metadata: { name }, spec }),
    csiNode: (name, { metadata, drivers = [{ name: driver, nodeID: name }] } = {}) => ({
      kind: 'CSINode',
      metadata: { name, ...metadata },
      spec: { drivers },
    }),
  };
}
