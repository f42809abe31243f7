import { isOurs, REQUEST_FIELD, writtenBy } from './authorship.ts';
import { internList, internMap, internText, internValue, NONE } from './intern.ts';
import { metaOf, timeOf, volumeAnnotations, type ProjectionOf } from './meta.ts';
import { BETA_STORAGE_CLASS, GROWN_FROM } from './names.ts';
import { storageOf, ZERO, type Quantity } from './quantity.ts';
import type { Volume } from './volume.ts';
import type { LabelSelector, StringMap, WireClaim, WireClaimCondition } from './wire.ts';

/** What a new volume is to be filled from: a snapshot, another claim, or a populator's object. */
export interface DataSource {
  readonly apiGroup: string;
  readonly kind: string;
  readonly namespace: string;
  readonly name: string;
}

/** A PersistentVolumeClaim. */
export interface Claim extends ProjectionOf<WireClaim> {
  readonly createdAt: number;
  readonly deletedAt: number | undefined;
  readonly finalizers: readonly string[];
  readonly labels: StringMap;
  readonly annotations: StringMap;
  /** The UID of its controlling owner, which is the pod for a generic ephemeral volume. */
  readonly ownerUid: string | undefined;
  readonly request: Quantity;
  /** While it asks for more than it has: a time by which it had asked. */
  readonly requestedAt: number | undefined;
  /** We grew it, and managedFields still name us as the owner of its request. */
  readonly ownsRequest: boolean;
  readonly accessModes: readonly string[];
  /** Undefined leaves the class to the cluster's default; the empty string asks for none. */
  readonly className: string | undefined;
  readonly attributesClass: string;
  readonly volumeMode: string;
  readonly selector: LabelSelector | undefined;
  readonly dataSource: DataSource | undefined;
  readonly volumeName: string;
  readonly phase: string;
  readonly capacity: Quantity | undefined;
  readonly boundModes: readonly string[];
  readonly currentAttributesClass: string;
  readonly allocated: Quantity | undefined;
  readonly resizeStatus: string | undefined;
  readonly modifyStatus: { readonly target: string; readonly status: string } | undefined;
  readonly conditions: readonly WireClaimCondition[];
}

/** A tenant writes the selector, and the binder tests it against every free volume. */
export const MAX_SELECTOR_VALUES = 1000;

function checkedSelector(selector: LabelSelector): LabelSelector {
  const { matchLabels = {}, matchExpressions = [] } = selector;
  const size = matchExpressions.reduce(
    (sum, { values }) => sum + (values?.length ?? 1),
    Object.keys(matchLabels).length,
  );
  if (size > MAX_SELECTOR_VALUES)
    throw new Error(`the selector has ${size} values, and the limit is ${MAX_SELECTOR_VALUES}`);
  return selector;
}

export function projectClaim(wire: WireClaim): Claim {
  const { metadata = {}, spec = {}, status = {} } = wire;
  const { name, namespace, uid, resourceVersion } = metaOf(wire);
  const className = metadata.annotations?.[BETA_STORAGE_CLASS] ?? spec.storageClassName;
  const modify = status.modifyVolumeStatus;
  const [request, capacity] = [storageOf(spec.resources?.requests) ?? ZERO, storageOf(status.capacity)];
  const source = spec.dataSourceRef ?? spec.dataSource;
  return {
    name,
    namespace: internText(namespace),
    uid,
    resourceVersion,
    createdAt: timeOf(metadata.creationTimestamp) ?? 0,
    deletedAt: timeOf(metadata.deletionTimestamp),
    finalizers: internList(metadata.finalizers),
    labels: internMap(metadata.labels),
    annotations: volumeAnnotations(wire),
    ownerUid: metadata.ownerReferences?.find((owner) => owner.controller)?.uid,
    request,
    requestedAt: capacity && request.nanos > capacity.nanos ? writtenBy(wire, REQUEST_FIELD) : undefined,
    ownsRequest: metadata.annotations?.[GROWN_FROM] !== undefined && isOurs(wire, REQUEST_FIELD),
    accessModes: internList(spec.accessModes),
    className: className && internText(className),
    attributesClass: internText(spec.volumeAttributesClassName ?? ''),
    volumeMode: spec.volumeMode ?? 'Filesystem',
    selector: spec.selector && internValue(checkedSelector(spec.selector)),
    dataSource: source && {
      apiGroup: source.apiGroup ?? '',
      kind: source.kind,
      namespace: spec.dataSourceRef?.namespace ?? namespace,
      name: source.name,
    },
    volumeName: spec.volumeName ?? '',
    phase: status.phase ?? 'Pending',
    capacity,
    boundModes: internList(status.accessModes),
    currentAttributesClass: internText(status.currentVolumeAttributesClassName ?? ''),
    allocated: storageOf(status.allocatedResources),
    resizeStatus: status.allocatedResourceStatuses?.storage,
    modifyStatus: modify && { target: modify.targetVolumeAttributesClassName ?? '', status: modify.status },
    conditions: status.conditions ?? NONE,
  };
}

/** Whether the claim is Bound and both objects name each other. */
export function areBound(claim: Claim, volume: Volume): boolean {
  return claim.phase === 'Bound' && claim.volumeName === volume.name && volume.claimRef?.uid === claim.uid;
}
