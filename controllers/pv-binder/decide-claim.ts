import type { Claim } from '../../pkg/model/claim.ts';
import { normal, SETTLED, warning, type Decision, type Event } from '../../pkg/model/decision.ts';
import { migratedDriver } from '../../pkg/model/in-tree.ts';
import { podsByClaim, volumesByClaim } from '../../pkg/model/indexes.ts';
import { compareText, keyOf, sameList } from '../../pkg/model/meta.ts';
import * as names from '../../pkg/model/names.ts';
import type { ClaimStatusPatch } from '../../pkg/model/patch.ts';
import { tryParseQuantity } from '../../pkg/model/quantity.ts';
import type { Index } from '../../pkg/model/reader.ts';
import { PERSISTENT_VOLUME_CLAIMS as CLAIMS } from '../../pkg/model/resources.ts';
import type { StorageClass } from '../../pkg/model/storage-class.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { previouslyBoundClaims } from './decide-previous-claim.ts';
import { isAboutToBeUnbound } from './decide-volume.ts';
import { comparePreference, describeMismatch, fits, isReservedFor, mismatches } from './match.ts';
import { classTopic, DEFAULT_CLASS_TOPIC, podsTopic, type BinderView } from './view.ts';

export type ClaimAction = { readonly claim: Claim; readonly intent?: string } & (
  | { readonly kind: 'reserve-volume' | 'mark-volume-bound' | 'complete-claim'; readonly volume: Volume }
  | { readonly kind: 'mark-claim-bound'; readonly volume: Volume; readonly status: ClaimStatusPatch }
  | { readonly kind: 'mark-claim-pending' }
  | { readonly kind: 'mark-claim-lost'; readonly event: Event }
  | { readonly kind: 'assign-default-class'; readonly className: string }
  | { readonly kind: 'request-provisioning'; readonly provisioner: string }
  | { readonly kind: 'set-migrated-to'; readonly driver: string | undefined }
);

export type ClaimWaitReason =
  | 'NoMatchingVolume'
  | 'StorageClassMissing'
  | 'ProvisionerUnsupported'
  | 'ExternalProvisioning'
  | 'WaitForFirstConsumer'
  | 'WaitForPodScheduled'
  | 'SchedulerBypassed'
  | 'VolumeMissing'
  | 'VolumeMismatch'
  | 'VolumeTaken'
  | 'VolumeContested'
  | 'ClaimLost'
  | 'ClaimMisbound';

export type ClaimDecision = Decision<ClaimAction, ClaimWaitReason> & {
  /** A free volume that fits would end the wait. */
  readonly wantsFreeVolume?: boolean;
};

const defaultClasses: Index<StorageClass> = (storageClass) => (storageClass.isDefault ? 'default' : undefined);

export function decideClaim(view: BinderView, key: string): ClaimDecision {
  const claim = view.claims.get(key);
  if (!claim) return SETTLED;
  const provisioner = claim.annotations[names.STORAGE_PROVISIONER] ?? claim.annotations[names.BETA_STORAGE_PROVISIONER];
  const driver = migratedDriver(provisioner);
  if (provisioner !== undefined && driver !== (claim.annotations[names.MIGRATED_TO] || undefined))
    return { action: { kind: 'set-migrated-to', claim, driver } };
  if (names.BIND_COMPLETED in claim.annotations) return decideCompleted(view, claim);
  return claim.volumeName ? decideNamed(view, claim) : decideUnnamed(view, claim);
}

/** Only a volume that is provisioned for a claim is filled from its data source. One that was found free is not. */
export function whySourceIgnored(claim: Claim, volume: Volume): string | undefined {
  const { dataSource, volumeName, annotations, uid } = claim;
  const wasMatched =
    (!volumeName || names.BOUND_BY_CONTROLLER in annotations) && names.BOUND_BY_CONTROLLER in volume.annotations;
  if (!dataSource || !wasMatched || volume.name.endsWith(uid)) return undefined;
  return `the claim got the existing volume ${volume.name}, so it does not hold the data of its data source, ${dataSource.kind} ${dataSource.name}`;
}

/**
 * The next of the four writes that bind, in upstream's order. The volume's claimRef goes first: it is guarded by the
 * volume's version, so of two claims only one can get it.
 */
function bind(claim: Claim, volume: Volume): ClaimDecision {
  const step = { claim, volume, intent: volume.name };
  if (volume.claimRef?.uid !== claim.uid) return { action: { kind: 'reserve-volume', ...step } };
  if (volume.phase !== 'Bound') return { action: { kind: 'mark-volume-bound', ...step } };
  if (claim.volumeName !== volume.name || !(names.BIND_COMPLETED in claim.annotations)) {
    const ignored = whySourceIgnored(claim, volume);
    const events = ignored ? [warning(CLAIMS, claim, 'DataSourceIgnored', ignored)] : undefined;
    return { action: { kind: 'complete-claim', ...step }, events };
  }
  if (claim.phase === 'Bound' && sameList(claim.boundModes, volume.accessModes)) return SETTLED;
  // Once Bound, the size belongs to the resizer. A volume that is still being grown shows the size of its file system.
  const size = tryParseQuantity(volume.annotations[names.PRE_RESIZE_CAPACITY]) ?? volume.capacity;
  const status: ClaimStatusPatch = {
    phase: 'Bound',
    accessModes: volume.accessModes,
    capacity: claim.phase === 'Bound' ? undefined : { storage: size.text },
    currentVolumeAttributesClassName: (claim.phase === 'Pending' && volume.attributesClass) || undefined,
  };
  return { action: { kind: 'mark-claim-bound', ...step, status } };
}

const hasBoundStatus = (claim: Claim): boolean =>
  claim.capacity !== undefined || claim.boundModes.length > 0 || claim.currentAttributesClass !== '';

function pending(
  claim: Claim,
  reason: ClaimWaitReason,
  message: string,
  event?: Event,
  wakeOn?: string[],
): ClaimDecision {
  if (claim.phase !== 'Pending' || hasBoundStatus(claim)) return { action: { kind: 'mark-claim-pending', claim } };
  // Time spent waiting for the first consumer is normal, so it does not count towards the wait for the provisioner.
  const followsConsumer = reason === 'ExternalProvisioning' && names.SELECTED_NODE in claim.annotations;
  const since =
    followsConsumer || reason === 'WaitForPodScheduled' || reason === 'SchedulerBypassed' ? undefined : claim.createdAt;
  return { wait: { reason, message, since, wakeOn }, events: event && [event] };
}

function lost(claim: Claim, reason: 'ClaimLost' | 'ClaimMisbound', message: string): ClaimDecision {
  if (claim.phase === 'Lost') return { wait: { reason, message } };
  return { action: { kind: 'mark-claim-lost', claim, event: warning(CLAIMS, claim, reason, message) } };
}

function decideCompleted(view: BinderView, claim: Claim): ClaimDecision {
  if (!claim.volumeName) return lost(claim, 'ClaimLost', 'The claim was bound, but no longer names a PersistentVolume');
  const volume = view.volumes.get(claim.volumeName);
  if (!volume)
    return lost(
      claim,
      'ClaimLost',
      `The claim has lost its PersistentVolume: ${claim.volumeName} no longer exists. Creating it again restores the binding`,
    );
  if (!volume.claimRef) return decideRemade(view, claim, volume);
  // A claimRef with no UID, as a GitOps sync leaves it, still reserves the volume for this claim.
  if (volume.claimRef.uid === claim.uid || isReservedFor(volume, claim)) return bind(claim, volume);
  if (keyOf(volume.claimRef) === keyOf(claim))
    return lost(
      claim,
      'ClaimMisbound',
      `The claimRef of ${volume.name} holds the UID of an earlier claim of this name, as it does after a restore`,
    );
  return lost(
    claim,
    'ClaimMisbound',
    `Two claims are bound to the same volume: the claimRef of ${volume.name} does not hold this claim's UID`,
  );
}

/** For a claim that says it was bound to a volume that has no claimRef. */
function decideRemade(view: BinderView, claim: Claim, volume: Volume): ClaimDecision {
  const isContested = !view.assumedFor?.(volume) && previouslyBoundClaims(view.claims, volume.name).length > 1;
  if (!isContested)
    return belongsToAnotherClaim(view, volume, claim) ? taken(view, claim, volume) : bind(claim, volume);
  // The other claim is not named: it may be in a namespace that this claim's owner cannot see.
  const message = `More than one claim says that it was bound to volume ${volume.name}, and nothing shows whose data it holds. An administrator must set the volume's claimRef, or delete the wrong claim`;
  return { wait: { reason: 'VolumeContested', message }, events: [warning(CLAIMS, claim, 'FailedBinding', message)] };
}

function belongsToAnotherClaim(view: BinderView, volume: Volume, claim: Claim): boolean {
  const owner = view.assumedFor?.(volume) ?? previouslyBoundClaims(view.claims, volume.name)[0]?.uid;
  return owner !== undefined && owner !== claim.uid;
}

function taken(view: BinderView, claim: Claim, volume: Volume): ClaimDecision {
  const message = `volume "${volume.name}" already bound to a different claim.`;
  // The other claim's claimRef is about to be written or removed. A warning now might be false a moment later.
  if (!volume.claimRef || isAboutToBeUnbound(view, volume))
    return { wait: { reason: 'VolumeTaken', message, routine: true } };
  return pending(claim, 'VolumeTaken', message, warning(CLAIMS, claim, 'FailedBinding', message));
}

function decideNamed(view: BinderView, claim: Claim): ClaimDecision {
  const volume = view.volumes.get(claim.volumeName);
  if (!volume)
    return pending(claim, 'VolumeMissing', `the claim names volume ${claim.volumeName}, which does not exist`);
  if (isReservedFor(volume, claim)) return bind(claim, volume);
  if (volume.claimRef || belongsToAnotherClaim(view, volume, claim)) return taken(view, claim, volume);
  const faults = mismatches(volume, claim, 'named');
  if (faults.length === 0) return bind(claim, volume);
  const message = `Cannot bind to requested volume "${volume.name}": ${faults.map(describeMismatch).join('; ')}`;
  return pending(claim, 'VolumeMismatch', message, warning(CLAIMS, claim, 'VolumeMismatch', message));
}

/** The volume that is set aside for the claim. One that holds its UID is half bound already, and comes first. */
export function reservedMatch(volumes: readonly Volume[], claim: Claim): Volume | undefined {
  const rank = ({ claimRef, phase }: Volume): number => {
    if (!claimRef?.uid) return 2;
    return phase === 'Bound' ? 0 : 1;
  };
  return volumes
    .filter((volume) => isReservedFor(volume, claim) && fits(volume, claim, 'reserved'))
    .sort((a, b) => rank(a) - rank(b) || comparePreference(a, b))[0];
}

function decideUnnamed(view: BinderView, claim: Claim): ClaimDecision {
  const storageClass = claim.className ? view.classes.get(claim.className) : undefined;
  const delayed = storageClass?.waitsForConsumer ?? false;
  const volume =
    reservedMatch(view.volumes.by(volumesByClaim, keyOf(claim)), claim) ??
    (delayed ? undefined : view.freeMatch(claim));
  if (volume) return bind(claim, volume);
  if (delayed && !(names.SELECTED_NODE in claim.annotations)) return awaitConsumer(view, claim);
  const decision = claim.className
    ? provision(view, claim, claim.className, storageClass)
    : decideClassless(view, claim);
  return { ...decision, wantsFreeVolume: !delayed };
}

function decideClassless(view: BinderView, claim: Claim): ClaimDecision {
  const takesDefault = claim.className === undefined;
  const [newest] = takesDefault
    ? view.classes
        .by(defaultClasses, 'default')
        .toSorted((a, b) => b.createdAt - a.createdAt || compareText(a.name, b.name))
    : [];
  if (newest) return { action: { kind: 'assign-default-class', claim, className: newest.name } };
  const message = 'no persistent volumes available for this claim and no storage class is set';
  return pending(
    claim,
    'NoMatchingVolume',
    message,
    normal(CLAIMS, claim, 'FailedBinding', message),
    takesDefault ? [DEFAULT_CLASS_TOPIC] : undefined,
  );
}

function awaitConsumer(view: BinderView, claim: Claim): ClaimDecision {
  const pods = view.pods
    .by(podsByClaim, keyOf(claim))
    .filter((pod) => !pod.terminated)
    .sort((a, b) => compareText(a.name, b.name));
  const unscheduled = pods.filter((pod) => !pod.nodeName).map((pod) => pod.name);
  const wakeOn = [classTopic(claim.className ?? ''), podsTopic(keyOf(claim))];
  if (unscheduled.length) {
    const message = `waiting for pod${unscheduled.length > 1 ? 's' : ''} ${unscheduled.join()} to be scheduled`;
    return pending(
      claim,
      'WaitForPodScheduled',
      message,
      normal(CLAIMS, claim, 'WaitForPodScheduled', message),
      wakeOn,
    );
  }
  const [bypasser] = pods;
  const hint = bypasser
    ? `; pod ${bypasser.name} does not count, because it sets nodeName and so bypasses the scheduler`
    : '';
  const message = `waiting for first consumer to be created before binding${hint}`;
  return pending(
    claim,
    bypasser ? 'SchedulerBypassed' : 'WaitForFirstConsumer',
    message,
    normal(CLAIMS, claim, 'WaitForFirstConsumer', message),
    wakeOn,
  );
}

function provision(
  view: BinderView,
  claim: Claim,
  className: string,
  storageClass: StorageClass | undefined,
): ClaimDecision {
  const wakeOn = [classTopic(className)];
  const failed = (reason: ClaimWaitReason, message: string): ClaimDecision =>
    pending(claim, reason, message, warning(CLAIMS, claim, 'ProvisioningFailed', message), wakeOn);
  if (!view.dynamicProvisioning)
    return pending(
      claim,
      'NoMatchingVolume',
      'no volume matches the claim, and dynamic provisioning is off',
      undefined,
      wakeOn,
    );
  if (!storageClass)
    return failed(
      'StorageClassMissing',
      `storageclass.storage.k8s.io "${className}" not found, and no existing volume matches the claim`,
    );
  const provisioner = migratedDriver(storageClass.provisioner) ?? storageClass.provisioner;
  if (provisioner === names.NO_PROVISIONER)
    return failed(
      'NoMatchingVolume',
      `no volume matches the claim, and class ${className} creates none (${provisioner})`,
    );
  if (provisioner.startsWith(names.IN_TREE_PREFIX)) {
    return failed(
      'ProvisionerUnsupported',
      `no volume plugin matched name: ${provisioner}. Class ${className} needs a CSI driver as its provisioner`,
    );
  }
  if (claim.annotations[names.STORAGE_PROVISIONER] !== provisioner)
    return { action: { kind: 'request-provisioning', claim, provisioner } };
  const message = `Waiting for a volume to be created by the external provisioner '${provisioner}', or by hand. If none appears, check that the provisioner is running`;
  return pending(
    claim,
    'ExternalProvisioning',
    message,
    normal(CLAIMS, claim, 'ExternalProvisioning', message),
    wakeOn,
  );
}
