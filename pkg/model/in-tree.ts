import type { StringMap, WirePodVolume, WireVolume, WireVolumeSpec } from './wire.ts';

/** The in-tree volume types whose work has moved to a CSI driver, by their field in a volume's spec. */
export const MIGRATED_TYPES = {
  awsElasticBlockStore: { plugin: 'kubernetes.io/aws-ebs', driver: 'ebs.csi.aws.com' },
  gcePersistentDisk: { plugin: 'kubernetes.io/gce-pd', driver: 'pd.csi.storage.gke.io' },
  azureDisk: { plugin: 'kubernetes.io/azure-disk', driver: 'disk.csi.azure.com' },
  azureFile: { plugin: 'kubernetes.io/azure-file', driver: 'file.csi.azure.com' },
  cinder: { plugin: 'kubernetes.io/cinder', driver: 'cinder.csi.openstack.org' },
  vsphereVolume: { plugin: 'kubernetes.io/vsphere-volume', driver: 'csi.vsphere.vmware.com' },
  portworxVolume: { plugin: 'kubernetes.io/portworx-volume', driver: 'pxd.portworx.com' },
} as const;

export type MigratedType = keyof typeof MIGRATED_TYPES;
export type CsiSource = NonNullable<WireVolumeSpec['csi']>;

const TYPES = Object.keys(MIGRATED_TYPES) as MigratedType[];
const DRIVER_OF_PLUGIN = new Map<string, string>(
  Object.values(MIGRATED_TYPES).map(({ plugin, driver }) => [plugin, driver]),
);

export const isMigratedType = (type: string): type is MigratedType => Object.hasOwn(MIGRATED_TYPES, type);

/** The CSI driver that replaces an in-tree plugin such as `kubernetes.io/aws-ebs`. */
export function migratedDriver(plugin: string | undefined): string | undefined {
  return plugin === undefined ? undefined : DRIVER_OF_PLUGIN.get(plugin);
}

export const isMigratedDriver = (name: string): boolean => [...DRIVER_OF_PLUGIN.values()].includes(name);

type Sources = Pick<WireVolumeSpec, MigratedType>;

/** What a translation needs besides the source itself. */
interface Origin {
  readonly name: string;
  readonly labels: StringMap;
  readonly annotations: StringMap;
  readonly namespace: string | undefined;
}

function ebsHandle(volumeId: string): string {
  if (!volumeId.startsWith('aws://')) return volumeId;
  const id = volumeId.replace(/^aws:\/\/[^/]*/, '').replace(/^\/+|\/$/g, '');
  if (!/^vol-[^/]*$/.test(id)) throw new Error(`${JSON.stringify(volumeId)} is not an EBS volume ID`);
  return id;
}

function gceHandle(disk: string, labels: StringMap): string {
  const zones = (
    labels['failure-domain.beta.kubernetes.io/zone'] ||
    labels['topology.kubernetes.io/zone'] ||
    'UNSPECIFIED'
  ).split('__');
  if (zones.length === 1) return `projects/UNSPECIFIED/zones/${zones.join()}/disks/${disk}`;
  const regions = new Set(zones.map((zone) => /^([^-]*-[^-]*)-[^-]*$/.exec(zone)?.[1]));
  const [region] = regions;
  if (regions.size > 1 || region === undefined) throw new Error(`zones ${zones.join(', ')} do not name one region`);
  return `projects/UNSPECIFIED/regions/${region}/disks/${disk}`;
}

/** A secured Portworx cluster wants its token with every call. */
function portworxSecrets({ annotations }: Origin): Partial<CsiSource> {
  const name = annotations['openstorage.io/auth-secret-name'];
  const namespace = annotations['openstorage.io/auth-secret-namespace'];
  if (name === undefined || namespace === undefined) return {};
  const secret = { name, namespace };
  return {
    controllerPublishSecretRef: secret,
    controllerExpandSecretRef: secret,
    nodeStageSecretRef: secret,
    nodePublishSecretRef: secret,
    nodeExpandSecretRef: secret,
  };
}

function translateSource(sources: Sources, origin: Origin): Omit<CsiSource, 'driver'> | undefined {
  const {
    awsElasticBlockStore: ebs,
    gcePersistentDisk: gce,
    azureDisk,
    azureFile,
    cinder,
    vsphereVolume: vsphere,
    portworxVolume: portworx,
  } = sources;
  if (ebs) {
    const volumeAttributes = { partition: String(ebs.partition ?? 0) };
    return { volumeHandle: ebsHandle(ebs.volumeID), readOnly: ebs.readOnly, fsType: ebs.fsType, volumeAttributes };
  }
  if (gce) {
    const volumeAttributes = { partition: gce.partition ? String(gce.partition) : '' };
    return {
      volumeHandle: gceHandle(gce.pdName, origin.labels),
      readOnly: gce.readOnly,
      fsType: gce.fsType,
      volumeAttributes,
    };
  }
  if (azureDisk) {
    const { kind = 'Managed', diskURI, readOnly, fsType, cachingMode } = azureDisk;
    if (kind.toLowerCase() !== 'managed')
      throw new Error(`an Azure disk of kind ${kind} has no CSI driver; only Managed disks do`);
    const volumeAttributes = {
      kind: 'Managed',
      ...(cachingMode && { cachingmode: cachingMode }),
      ...(fsType && { fstype: fsType }),
    };
    return { volumeHandle: diskURI, readOnly, fsType, volumeAttributes };
  }
  if (azureFile) {
    const { secretName, shareName, readOnly } = azureFile;
    const account = /azure-storage-account-(.+)-secret/.exec(secretName)?.[1] ?? secretName;
    const namespace = azureFile.secretNamespace ?? origin.namespace;
    if (!namespace) throw new Error('an Azure file volume needs a secretNamespace or a claim');
    const group = origin.annotations['kubernetes.io/azure-file-resource-group'] ?? '';
    return {
      volumeHandle: [group, account, shareName, origin.name, namespace].join('#'),
      readOnly,
      volumeAttributes: { sharename: shareName },
      nodeStageSecretRef: { name: secretName, namespace },
    };
  }
  if (cinder) return { volumeHandle: cinder.volumeID, readOnly: cinder.readOnly, fsType: cinder.fsType };
  if (vsphere) {
    const volumeAttributes = vsphere.storagePolicyName ? { storagepolicyname: vsphere.storagePolicyName } : undefined;
    return { volumeHandle: vsphere.volumePath, fsType: vsphere.fsType, volumeAttributes };
  }
  return portworx && { volumeHandle: portworx.volumeID, fsType: portworx.fsType, ...portworxSecrets(origin) };
}

function translate(sources: Sources, origin: Origin): CsiSource | undefined {
  const type = TYPES.find((candidate) => sources[candidate]);
  const source = type && translateSource(sources, origin);
  return source && { driver: MIGRATED_TYPES[type].driver, ...source };
}

/**
 * The spec under which a CSI driver sees this volume: its own, or the translation of a migrated in-tree source.
 * Undefined for every other type. Throws if the source cannot be translated.
 */
export function csiSpecOf({ metadata, spec = {} }: WireVolume): (WireVolumeSpec & { csi: CsiSource }) | undefined {
  if (spec.csi) return { ...spec, csi: spec.csi };
  const { name = '', labels = {}, annotations = {} } = metadata ?? {};
  const csi = translate(spec, { name, labels, annotations, namespace: spec.claimRef?.namespace });
  if (!csi) return undefined;
  const { capacity, volumeMode, mountOptions, accessModes = [] } = spec;
  // A GCE disk has one writer at most, whatever its volume claims.
  const gceMode = accessModes.every((mode) => mode === 'ReadOnlyMany') ? 'ReadOnlyMany' : 'ReadWriteOnce';
  return { csi, capacity, volumeMode, mountOptions, accessModes: spec.gcePersistentDisk ? [gceMode] : accessModes };
}

/** The same for a volume that is written inline in a pod: the `inlineVolumeSpec` of its VolumeAttachment. */
export function inlineCsiSpecOf(
  volume: WirePodVolume,
  namespace: string,
): (WireVolumeSpec & { csi: CsiSource }) | undefined {
  const csi = translate(volume, { name: volume.name, labels: {}, annotations: {}, namespace });
  if (!csi) return undefined;
  const readOnlyMany = volume.gcePersistentDisk?.readOnly ?? volume.portworxVolume?.readOnly;
  const diskMode = readOnlyMany ? 'ReadOnlyMany' : 'ReadWriteOnce';
  const mode = volume.azureFile ? 'ReadWriteMany' : diskMode;
  return { csi, accessModes: [mode], volumeMode: 'Filesystem' };
}
