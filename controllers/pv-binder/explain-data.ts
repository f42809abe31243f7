import { areBound, type Claim } from '../../pkg/model/claim.ts';
import { refOf, someOf, type Advice, type Finding } from '../../pkg/findings/finding.ts';
import { podsByClaim, volumesByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { BOUND_BY_CONTROLLER } from '../../pkg/model/names.ts';
import { ADMIN, describe, on, OWNER, printCopy, retain } from '../../pkg/findings/remedies.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { whySourceIgnored } from './decide-claim.ts';
import { claimPairedByName } from './decide-previous-claim.ts';
import { mismatches } from './match.ts';
import type { BinderSnapshot } from './view.ts';

/** Drops only the UID, so that the volume stays reserved for the claim's name. It fails if the UID has changed. */
function dropUid({ name, claimRef, reclaimPolicy }: Volume): string[] {
  const path = '/spec/claimRef/uid';
  const keep = { op: 'replace', path: '/spec/persistentVolumeReclaimPolicy', value: 'Retain' };
  const patch = [
    { op: 'test', path, value: claimRef?.uid },
    { op: 'remove', path },
    ...(reclaimPolicy === 'Retain' ? [] : [keep]),
  ];
  return on('patch', { kind: 'pv', name }, '--type=json', '-p', JSON.stringify(patch));
}

export function rebind(volume: Volume): Advice {
  const { claimRef, reclaimPolicy } = volume;
  const also = reclaimPolicy === 'Retain' ? '' : ' and set the reclaim policy to Retain';
  return {
    actor: ADMIN,
    advice: `If a new claim ${claimRef ? keyOf(claimRef) : ''} is to have the old one's data, drop the old UID${also}; no other claim can take the volume`,
    remedy: dropUid(volume),
  };
}

/** Retained volumes of earlier claims of the same name. */
const earlierVolumes = (view: BinderSnapshot, claim: Claim): Volume[] =>
  view.volumes
    .by(volumesByClaim, keyOf(claim))
    .filter(({ claimRef, reclaimPolicy }) => claimRef?.uid && claimRef.uid !== claim.uid && reclaimPolicy === 'Retain');

/** Retained volumes that an unbound claim would get, but for the UID of an earlier claim of the same name. */
export function staleReferences(view: BinderSnapshot, claim: Claim): Finding[] {
  const suits = (volume: Volume): boolean =>
    claim.volumeName
      ? claim.volumeName === volume.name
      : mismatches(volume, claim, 'reserved').every(({ field }) => field === 'claimRef');
  return earlierVolumes(view, claim)
    .filter(suits)
    .map((volume) => ({
      reason: 'StaleClaimRef',
      object: refOf('pvc', claim),
      message: `volume ${volume.name} is ${volume.phase} and holds the UID ${volume.claimRef?.uid ?? ''} of an earlier claim of this name; this claim's UID is ${claim.uid}`,
      since: claim.createdAt,
      ...rebind(volume),
    }));
}

/** A volume that was released before its restored claim appeared. The binder can no longer hold it. */
export function doomedVolumeFindings(view: BinderSnapshot, volume: Volume): Finding[] {
  const claim = claimPairedByName(view.claims, volume);
  if (!claim || !volume.claimRef?.uid || volume.reclaimPolicy !== 'Delete' || volume.phase !== 'Released') return [];
  return [
    {
      reason: 'DataWillBeDeleted',
      severity: 'critical',
      object: refOf('pv', volume),
      message: `claim ${keyOf(claim)} asks for this volume, but it is Released with the reclaim policy Delete, so its data will be deleted at any moment`,
      since: volume.phaseSince,
      ...rebind(volume),
    },
  ];
}

/** A claim that is bound, and so looks healthy, to a volume that may not hold the data that its owner expects. */
export function wrongDataFindings(view: BinderSnapshot, claim: Claim): Finding[] {
  const volume = view.volumes.get(claim.volumeName);
  // Whoever wrote volumeName by hand has chosen the volume.
  if (!volume || !areBound(claim, volume) || !(BOUND_BY_CONTROLLER in claim.annotations)) return [];
  const findings = earlierVolumes(view, claim)
    .filter((old) => old.phase === 'Released' && old.deletedAt === undefined && old.volumeMode === claim.volumeMode)
    .map((old) => earlierVolumeRetained(view, claim, old));
  const message = whySourceIgnored(claim, volume);
  if (!message) return findings;
  const advice =
    'To restore, create a claim in a class that has no free volume, so that one is provisioned from the source. See what this volume holds before you delete the claim';
  const object = refOf('pvc', claim);
  return [
    ...findings,
    {
      reason: 'DataSourceIgnored',
      object,
      message,
      since: claim.createdAt,
      ...describe(OWNER, refOf('pv', volume), advice),
    },
  ];
}

function earlierVolumeRetained(view: BinderSnapshot, claim: Claim, old: Volume): Finding {
  return {
    reason: 'EarlierVolumeRetained',
    object: refOf('pvc', claim),
    message: `the claim got volume ${claim.volumeName}, while the retained volume ${old.name} (${old.capacity.text}) holds the data of an earlier claim of this name`,
    since: claim.createdAt,
    ...swapBack(view, claim, old),
  };
}

/** How to give a retained volume to the claim of its old name. One that has another volume must be made again. */
export function reuse(view: BinderSnapshot, old: Volume): Advice {
  const claim = old.claimRef && view.claims.get(keyOf(old.claimRef));
  const hasAnother = claim?.phase === 'Bound' && claim.uid !== old.claimRef?.uid && claim.volumeName !== old.name;
  return hasAnother ? swapBack(view, claim, old) : rebind(old);
}

function swapBack(view: BinderSnapshot, claim: Claim, old: Volume): Advice {
  const pods = view.pods.by(podsByClaim, keyOf(claim)).map(({ name }) => name);
  return {
    actor: ADMIN,
    advice: `To go back to the old data, first stop every pod of claim ${keyOf(claim)}${pods.length ? ` (${someOf(pods)})` : ''} and keep them stopped. Then retain its new volume too, reserve the old one, and create the claim again for it`,
    remedy: retain(claim.volumeName),
    nextSteps: [
      { args: dropUid(old) },
      { args: printCopy(refOf('pvc', claim), { volumeName: old.name }), pipeTo: ['replace', '--force', '-f', '-'] },
    ],
  };
}
