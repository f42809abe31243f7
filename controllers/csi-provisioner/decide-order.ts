import type { Claim } from '../../pkg/model/claim.ts';
import type { CsiClaim } from '../../pkg/model/csi-claim.ts';
import type { ControllerCapability, VolumeCapability } from '../../pkg/model/csi-messages.ts';
import { accessModeOf, capabilityOf } from '../../pkg/model/csi-volume.ts';
import { EXTERNAL_DELETION_FINALIZER, PROVISIONED_BY, SELECTED_NODE } from '../../pkg/model/names.ts';
import { fromBytes, toBytes } from '../../pkg/model/quantity.ts';
import type { WireVolume } from '../../pkg/model/wire.ts';
import { driverParameters, fsTypeOf, RESERVED, secretRefOf, typeOfPlugin } from './decide-class.ts';
import { inTreeTopology, toInTree, translateClass } from './decide-in-tree.ts';
import { CLAIM, cloneSource } from './decide-source.ts';
import { requirementOf } from './decide-topology.ts';
import { Obstacle, SECRET_USES } from './view.ts';
import type { MadeDisk, Order, ProvisionerClass, ProvisionerView, Settings } from './view.ts';

export const DELETION_SECRET = 'volume.kubernetes.io/provisioner-deletion-secret';
const MODIFY_SECRET = 'volume.kubernetes.io/controller-modify-secret';
const IDENTITY = 'storage.kubernetes.io/csiProvisionerIdentity';
const MAX_BYTES = 2n ** 63n - 1n;

/** The name of both the disk and its volume. It is what makes a repeated call find the same disk. */
export const volumeNameFor = ({ namePrefix, uidLength }: Settings, { uid }: Pick<Claim, 'uid'>): string =>
  `${namePrefix}-${uidLength < 0 ? uid : uid.replaceAll('-', '').slice(0, uidLength)}`;

/**
 * A disk of such a class gets its volume even if its claim has gone, and is not deleted. It need not be empty: some
 * drivers answer CreateVolume with storage that exists, such as an NFS folder that is named after the claim.
 */
export const isRetained = ({ storageClass }: Order): boolean => storageClass.reclaimPolicy === 'Retain';

/** Without a topology, the driver is told nothing of the node. */
export const selectedNodeOf = ({ places }: ProvisionerView, claim: Claim): string =>
  (places && claim.annotations[SELECTED_NODE]) ?? '';

/** Why no call can ever be made for this claim, by fields that nobody can change. */
export function lastingObstacle({ selector, dataSource, namespace }: Claim): string | undefined {
  if (selector) return 'a claim with a selector cannot be provisioned';
  if (dataSource && dataSource.namespace !== namespace) return 'a data source in another namespace is not supported';
  return undefined;
}

function capabilitiesFor(view: ProvisionerView, claim: Claim, from: ProvisionerClass, fsType: string) {
  const csi = { driver: view.driver, volumeHandle: '', fsType };
  const spec = { csi, volumeMode: claim.volumeMode, mountOptions: from.mountOptions };
  const hasMultiWriter = view.capabilities.controller.has('SINGLE_NODE_MULTI_WRITER');
  return claim.accessModes.map((mode): VolumeCapability => capabilityOf(spec, accessModeOf([mode], hasMultiWriter)));
}

/**
 * The request for a claim's disk, but for what only a live read tells: secrets, a snapshot and an attributes class.
 * Throws an Obstacle. To `find` a disk that an earlier leader may have made, it leaves out what can no longer be had.
 */
export function orderFor(
  view: ProvisionerView,
  claim: CsiClaim,
  given: ProvisionerClass,
  purpose: 'make' | 'find' = 'make',
): Order {
  const { settings, driver } = view;
  const omitted: unknown[] = [];
  function part<T>(make: () => T): T | undefined {
    try {
      return make();
    } catch (error) {
      if (purpose !== 'find' || !(error instanceof Obstacle)) throw error;
      return void omitted.push(error);
    }
  }
  const need = (capability: ControllerCapability, what: string): void => {
    if (!view.capabilities.controller.has(capability)) throw new Obstacle(`CSI driver ${driver} cannot ${what}`);
  };
  const { dataSource: source } = claim;
  const attributesClass = settings.usesAttributesClasses ? claim.attributesClass : '';
  need('CREATE_DELETE_VOLUME', 'create volumes');
  if (source?.kind === CLAIM) need('CLONE_VOLUME', 'clone volumes');
  else if (source) need('CREATE_DELETE_SNAPSHOT', 'restore snapshots');
  if (attributesClass) part(() => need('MODIFY_VOLUME', 'apply a VolumeAttributesClass'));
  const bytes = toBytes(claim.request);
  if (bytes > MAX_BYTES) throw new Obstacle(`${claim.request.text} is more than CSI can express`);

  const migratedType = typeOfPlugin(given.provisioner, driver);
  const storageClass = translateClass(migratedType, given);
  const name = volumeNameFor(settings, claim);
  const fsType = fsTypeOf(storageClass) || settings.defaultFsType;
  const node = selectedNodeOf(view, claim);
  const metadata = {
    [`${RESERVED}pvc/name`]: claim.name,
    [`${RESERVED}pvc/namespace`]: claim.namespace,
    [`${RESERVED}pv/name`]: name,
  };
  const request = {
    name,
    capacityRange: { requiredBytes: String(bytes) },
    volumeCapabilities: capabilitiesFor(view, claim, storageClass, fsType),
    parameters: { ...driverParameters(storageClass), ...(settings.extraMetadata && metadata) },
    volumeContentSource: source?.kind === CLAIM ? part(() => cloneSource(view, claim, source)) : undefined,
    accessibilityRequirements: part(() => requirementOf(view, claim.name, node, storageClass.allowedTopologies)),
  };
  const values = { volume: name, claim, annotations: claim.whole?.metadata?.annotations };
  const secretRefs = Object.fromEntries(
    SECRET_USES.map((use) => [use, part(() => secretRefOf(storageClass, use, values))]),
  );
  // A class that is younger than the claim may have replaced the one that was used.
  const isGuess = omitted.length > 0 || (purpose === 'find' && given.createdAt > claim.createdAt);
  return { request, storageClass, migratedType, fsType, secretRefs, node, attributesClass, source, isGuess };
}

/** The PersistentVolume for a new disk. Throws an Obstacle if the disk is not what was asked for. */
export function volumeFor(
  { driver, settings, places }: ProvisionerView,
  claim: Claim,
  { disk, order }: Pick<MadeDisk, 'disk' | 'order'>,
  identity = '',
): WireVolume {
  const { request, storageClass, secretRefs, migratedType } = order;
  const asked = BigInt(request.capacityRange?.requiredBytes ?? 0);
  const bytes = BigInt(disk.capacityBytes ?? 0) || asked;
  if (bytes < asked) throw new Obstacle(`the driver made a disk of ${bytes} bytes, less than the ${asked} required`);
  if (request.volumeContentSource && !disk.contentSource)
    throw new Obstacle('the driver made a disk with no content source, so it may be empty');

  const reach = (places ? (disk.accessibleTopology ?? []) : []).map(({ segments = {} }) => segments);
  const { segments, labels } = migratedType
    ? inTreeTopology(migratedType, reach)
    : { segments: reach, labels: undefined };
  const nodeSelectorTerms = segments
    .map((segment) => Object.entries(segment).map(([key, value]) => ({ key, operator: 'In', values: [value] })))
    .filter(({ length }) => length > 0)
    .map((matchExpressions) => ({ matchExpressions }));
  const { provisioner: deletion, 'controller-modify': modify } = secretRefs;
  const { namespace, name, uid, resourceVersion } = claim;
  const volume: WireVolume = {
    metadata: {
      name: request.name,
      labels,
      annotations: {
        [PROVISIONED_BY]: storageClass.provisioner,
        [`${DELETION_SECRET}-name`]: deletion?.name ?? '',
        [`${DELETION_SECRET}-namespace`]: deletion?.namespace ?? '',
        ...(modify && { [`${MODIFY_SECRET}-name`]: modify.name, [`${MODIFY_SECRET}-namespace`]: modify.namespace }),
      },
      finalizers: storageClass.reclaimPolicy === 'Delete' ? [EXTERNAL_DELETION_FINALIZER] : undefined,
    },
    spec: {
      capacity: { storage: fromBytes(bytes).text },
      accessModes: [...claim.accessModes],
      volumeMode: claim.volumeMode,
      storageClassName: storageClass.name,
      volumeAttributesClassName: order.attributesClass || undefined,
      persistentVolumeReclaimPolicy: storageClass.reclaimPolicy,
      mountOptions: storageClass.mountOptions,
      claimRef: { apiVersion: 'v1', kind: CLAIM, namespace, name, uid, resourceVersion },
      nodeAffinity: nodeSelectorTerms.length ? { required: { nodeSelectorTerms } } : undefined,
      csi: {
        driver,
        volumeHandle: disk.volumeId,
        volumeAttributes: { [IDENTITY]: identity, ...disk.volumeContext },
        fsType: claim.volumeMode === 'Block' ? undefined : order.fsType || undefined,
        readOnly: (settings.publishReadOnly && claim.accessModes.join() === 'ReadOnlyMany') || undefined,
        controllerPublishSecretRef: secretRefs['controller-publish'],
        controllerExpandSecretRef: secretRefs['controller-expand'],
        nodeStageSecretRef: secretRefs['node-stage'],
        nodePublishSecretRef: secretRefs['node-publish'],
        nodeExpandSecretRef: secretRefs['node-expand'],
      },
    },
  };
  return migratedType ? toInTree(migratedType, volume) : volume;
}
