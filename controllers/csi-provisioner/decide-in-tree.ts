import type { CsiSource, MigratedType } from '../../pkg/model/in-tree.ts';
import type { StringMap, WireVolume, WireVolumeSpec } from '../../pkg/model/wire.ts';
import { FS_TYPE, RESERVED } from './decide-class.ts';
import { Obstacle, SECRET_USES, type AllowedTopology, type ProvisionerClass } from './view.ts';

// A class of an in-tree plugin is translated for its CSI driver, and its volumes are written in the in-tree form.

const ZONE = 'topology.kubernetes.io/zone';
const BETA_ZONE = 'failure-domain.beta.kubernetes.io/zone';
const REGION = 'topology.kubernetes.io/region';
const VSPHERE_REGION = 'topology.csi.vmware.com/region';

/** Each driver's own label for a zone. */
const ZONE_KEYS: Partial<Record<MigratedType, string>> = {
  awsElasticBlockStore: 'topology.ebs.csi.aws.com/zone',
  gcePersistentDisk: 'topology.gke.io/zone',
  azureDisk: 'topology.disk.csi.azure.com/zone',
  cinder: 'topology.cinder.csi.openstack.org/zone',
  vsphereVolume: 'topology.csi.vmware.com/zone',
};
const WITH_ZONE_PARAMETERS: readonly MigratedType[] = ['awsElasticBlockStore', 'gcePersistentDisk', 'azureDisk'];
const VSPHERE_POLICIES = [
  ...['datastore', 'diskformat', 'hostfailurestotolerate', 'forceprovisioning'],
  ...['cachereservation', 'diskstripes', 'objectspacereservation', 'iopslimit'],
];

/** What one parameter becomes. In-tree plugins ignored the case of keys. */
function translateParameter(type: MigratedType, key: string, value: string): StringMap {
  const lower = key.toLowerCase();
  if (type === 'portworxVolume') {
    const part = /^openstorage\.io\/auth-secret-(name|namespace)$/.exec(lower)?.[1];
    const uses = SECRET_USES.filter((use) => use !== 'controller-modify');
    return part ? Object.fromEntries(uses.map((use) => [`${RESERVED}${use}-secret-${part}`, value])) : { [key]: value };
  }
  if (WITH_ZONE_PARAMETERS.includes(type) && /^zones?$/.test(lower)) return {};
  if (lower === 'fstype' && type !== 'azureDisk' && type !== 'azureFile') return { [FS_TYPE]: value };
  if (type === 'awsElasticBlockStore' && lower === 'iopspergb')
    return { [key]: value, allowautoiopspergbincrease: 'true' };
  if (type !== 'vsphereVolume') return { [key]: value };
  if (lower === 'storagepolicyname') return { [lower]: value };
  return VSPHERE_POLICIES.includes(lower) ? { [`${lower}-migrationparam`]: value } : {};
}

function translateTopologies(type: MigratedType, from: ProvisionerClass): readonly AllowedTopology[] {
  const zoneKey = ZONE_KEYS[type];
  if (!zoneKey) return from.allowedTopologies;
  const [, zones] = Object.entries(from.parameters).find(([key]) => /^zones?$/i.test(key)) ?? [];
  let allowed = from.allowedTopologies;
  if (zones !== undefined && WITH_ZONE_PARAMETERS.includes(type)) {
    if (allowed.length) throw new Obstacle(`StorageClass ${from.name} has both allowedTopologies and a zone parameter`);
    allowed = [{ [ZONE]: zones.split(',').map((zone) => zone.trim()) }];
  }
  // Azure numbers the fault domains of a region that has no zones, and its driver calls them all ''.
  const zoneFor = (zone: string): string => (type === 'azureDisk' && /^\d+$/.test(zone) ? '' : zone);
  return allowed.map((term) =>
    Object.fromEntries(
      Object.entries(term).map(([key, values]) =>
        [ZONE, BETA_ZONE, zoneKey].includes(key) ? [zoneKey, values.map(zoneFor)] : [key, values],
      ),
    ),
  );
}

export function translateClass(type: MigratedType | undefined, from: ProvisionerClass): ProvisionerClass {
  if (!type) return from;
  const entries = Object.entries(from.parameters).flatMap((entry) =>
    Object.entries(translateParameter(type, ...entry)),
  );
  if (type === 'vsphereVolume') entries.push(['csimigration', 'true']);
  return { ...from, parameters: Object.fromEntries(entries), allowedTopologies: translateTopologies(type, from) };
}

function required(value: string | undefined, what: string): string {
  if (!value) throw new Obstacle(`the driver's reply lacks ${what}, which an in-tree volume needs`);
  return value;
}

function inTreeSource(type: MigratedType, csi: CsiSource): { spec: WireVolumeSpec; annotations?: StringMap } {
  const { volumeHandle: volumeID, fsType, readOnly, nodeStageSecretRef: secret } = csi;
  const attribute = (name: string): string | undefined =>
    Object.entries(csi.volumeAttributes ?? {}).find(([key]) => key.toLowerCase() === name)?.[1] || undefined;
  const partition = Number(attribute('partition')) || undefined;
  switch (type) {
    case 'awsElasticBlockStore':
      return { spec: { awsElasticBlockStore: { volumeID, fsType, readOnly, partition } } };
    case 'gcePersistentDisk': {
      const pdName = required(volumeID.split('/')[5], "a disk's name");
      return { spec: { gcePersistentDisk: { pdName, fsType, readOnly, partition } } };
    }
    case 'azureDisk': {
      const diskName = required(/\/disks\/([^/]+)$/i.exec(volumeID)?.[1], "a disk's name");
      const options = { fsType: attribute('fstype') ?? fsType ?? '', cachingMode: attribute('cachingmode') };
      return { spec: { azureDisk: { diskName, diskURI: volumeID, kind: 'Managed', readOnly, ...options } } };
    }
    case 'azureFile': {
      const [group, account, share] = volumeID.split('#');
      const azureFile = {
        shareName: attribute('sharename') ?? required(share, "a share's name"),
        secretName:
          secret?.name ?? attribute('secretname') ?? `azure-storage-account-${required(account, 'an account')}-secret`,
        secretNamespace: secret?.namespace ?? attribute('secretnamespace') ?? 'default',
        readOnly,
      };
      const annotations = group && share ? { 'kubernetes.io/azure-file-resource-group': group } : undefined;
      return { spec: { azureFile }, annotations };
    }
    case 'cinder':
      return { spec: { cinder: { volumeID, fsType, readOnly } } };
    case 'vsphereVolume':
      return {
        spec: { vsphereVolume: { volumePath: required(attribute('initialvolumefilepath'), 'a path'), fsType } },
      };
    case 'portworxVolume': {
      // The in-tree form has no field for a secret, and every later call would go without its token.
      const annotations = secret && {
        'openstorage.io/auth-secret-name': secret.name ?? '',
        'openstorage.io/auth-secret-namespace': secret.namespace ?? '',
      };
      return { spec: { portworxVolume: { volumeID, fsType, readOnly } }, annotations };
    }
  }
}

function regionOf(type: MigratedType, zone: string): string | undefined {
  if (type === 'gcePersistentDisk') return /^([^-]+-[^-]+)-[^-]+$/.exec(zone)?.[1];
  // us-east-1a, us-gov-west-1a, or a local zone such as us-west-2-lax-1a.
  return type === 'awsElasticBlockStore' ? /^(\D+-\d+)/.exec(zone)?.[1] : undefined;
}

/** The segments under Kubernetes' own labels, and the labels that an in-tree volume has for them. */
export function inTreeTopology(type: MigratedType, segments: readonly StringMap[]) {
  if (!ZONE_KEYS[type] || type === 'azureDisk') return { segments, labels: undefined };
  const names = new Map([ZONE_KEYS[type], VSPHERE_REGION].map((key, index) => [key, index ? REGION : ZONE]));
  const renamed = segments.map((segment): StringMap => {
    const own = Object.fromEntries(Object.entries(segment).map(([key, value]) => [names.get(key) ?? key, value]));
    const region = regionOf(type, own[ZONE] ?? '');
    return region ? { [REGION]: region, ...own } : own;
  });
  const valuesOf = (key: string): string[] => [...new Set(renamed.flatMap((segment) => segment[key] ?? []))].sort();
  const [zones, [region]] = [valuesOf(ZONE), valuesOf(REGION)];
  const zone = type === 'vsphereVolume' ? zones[0] : zones.join('__');
  return { segments: renamed, labels: { ...(zone && { [ZONE]: zone }), ...(region && { [REGION]: region }) } };
}

export function toInTree(type: MigratedType, { metadata, spec: { csi, ...spec } = {} }: WireVolume): WireVolume {
  const source = csi && inTreeSource(type, csi);
  const annotations = { ...metadata?.annotations, ...source?.annotations };
  return { metadata: { ...metadata, annotations }, spec: { ...spec, ...source?.spec } };
}
