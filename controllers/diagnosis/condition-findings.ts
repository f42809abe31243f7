import type { DetailedPod } from '../../pkg/findings/details.ts';
import { refOf, type Advice, type Finding, type Ref } from '../../pkg/findings/finding.ts';
import type { HealthCondition } from '../../pkg/findings/health.ts';
import { ADMIN, describe, mergePatch, on, OWNER } from '../../pkg/findings/remedies.ts';
import { driverAdmin } from '../../pkg/findings/request.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { fromBytes, toBytes } from '../../pkg/model/quantity.ts';
import type { Severity } from '../../pkg/model/reasons.ts';
import { formatBytes, isOfBackingDisk, percentOfBytesUsed, percentOfInodesUsed } from '../../pkg/model/usage.ts';
import { driversOfPod } from './node-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** The condition of a volume that is bound and mounted: how full it is, and what its driver says of its health. */

const NEARLY_FULL_PERCENT = 90;
/** A database that cannot write its next log segment stops with a little still free. */
const FULL_PERCENT = 97;
const GIB = 2n ** 30n;

export const isFailing = ({ containers, terminated }: DetailedPod): boolean =>
  !terminated && containers.some(({ fault }) => fault !== undefined && !fault.includes('Image'));

/** What gives a full claim more room. */
export function makeRoom(view: Snapshot, claim: Claim): Advice {
  const self = refOf('pvc', claim);
  const [usage, volume] = [view.usage.get(keyOf(claim)), view.volumes.get(claim.volumeName)];
  if ((usage && isOfBackingDisk(usage, claim)) || (volume && !volume.source.driver))
    return describe(
      driverAdmin(volume?.source.driver),
      volume ? refOf('pv', volume) : self,
      `Make room on the disk or share behind claim ${claim.name}, or enlarge that: the claim's own size does not limit it`,
    );
  const capacity = claim.capacity ?? claim.request;
  if (claim.request.nanos > capacity.nanos)
    return describe(
      OWNER,
      self,
      `Claim ${claim.name} already asks for ${claim.request.text}. Get that resize to finish, or make room`,
    );
  const storageClass = view.classes.get(claim.className ?? '');
  if (!view.classes.hidden && !storageClass?.allowsExpansion)
    return {
      actor: ADMIN,
      advice: `Make room by deleting files. Claim ${claim.name} can grow only once its class has allowVolumeExpansion: true, if the driver supports that; otherwise copy the data to a larger claim`,
      remedy: storageClass ? on('describe', refOf('storageclass', storageClass)) : on('describe', self),
    };
  const size = fromBytes((((toBytes(capacity) * 3n) / 2n + GIB - 1n) / GIB) * GIB);
  return {
    actor: OWNER,
    advice: `Make room by deleting files, or grow claim ${claim.name}, here to ${size.text}. It cannot shrink again`,
    remedy: mergePatch(self, { spec: { resources: { requests: { storage: size.text } } } }),
  };
}

/** It blocks only if it is full and a container that has it fails. */
export function fullnessFindings(view: Snapshot, claim: Claim): Finding[] {
  const usage = view.usage.get(keyOf(claim));
  if (!usage || claim.volumeMode === 'Block') return [];
  const [bytes, inodes = 0] = [percentOfBytesUsed(usage), percentOfInodesUsed(usage)];
  const percent = Math.max(bytes, inodes);
  if (percent < NEARLY_FULL_PERCENT) return [];
  const failing = percent >= FULL_PERCENT ? view.pods.by(podsByClaim, keyOf(claim), 100).find(isFailing) : undefined;
  const state =
    inodes > bytes
      ? `${Math.floor(inodes)}% of its inodes are used, so it is full of small files`
      : `it is ${Math.floor(bytes)}% full, with ${formatBytes(usage.availableBytes)} of ${formatBytes(usage.capacityBytes)} free`;
  return [
    {
      reason: 'VolumeFull',
      severity: failing && 'blocking',
      object: refOf('pvc', claim),
      message: `claim ${claim.name}: ${state}${failing ? `, and a container of pod ${failing.name} is failing` : ''}`,
      ...makeRoom(view, claim),
    },
  ];
}

const SEVERITY_OF_HEALTH = new Map<string, Severity>([
  ['DataLoss', 'critical'],
  ['Inaccessible', 'blocking'],
  ['StorageUnreachable', 'blocking'],
]);

function unhealthy(object: Ref, what: string, driver: string | undefined, condition: HealthCondition): Finding {
  const { status, text, since } = condition;
  const advice =
    status === 'DataLoss'
      ? 'Stop writing to the volume, see in the storage what was lost, and restore from a snapshot or backup'
      : "Check the volume in the storage, and the node's path to it";
  return {
    reason: 'VolumeUnhealthy',
    severity: SEVERITY_OF_HEALTH.get(status),
    object,
    message: `the driver reports ${what} as ${status}${text && `: ${text}`}`,
    since,
    actor: driverAdmin(driver),
    advice,
    remedy: on('get', object.kind === 'node' ? { ...object, kind: 'csinode' } : object, '-o', 'yaml'),
  };
}

export function claimHealthFindings(view: Snapshot, claim: Claim): Finding[] {
  const driver = view.volumes.get(claim.volumeName)?.source.driver;
  const { health = [] } = view.claims.get(keyOf(claim)) ?? {};
  return health.map((condition) => unhealthy(refOf('pvc', claim), 'its volume', driver, condition));
}

export function podHealthFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  const driverOf = (name: string) =>
    boundVolume(view, pod, pod.mounts.find((mount) => mount.name === name)?.claimKey ?? '')?.source.driver;
  const node = refOf('node', { name: pod.nodeName });
  return [
    ...pod.health.map((each) => unhealthy(refOf('pod', pod), `volume ${each.subject}`, driverOf(each.subject), each)),
    ...(view.csiNodes.get(pod.nodeName)?.health ?? [])
      .filter(({ subject }) => driversOfPod(view, pod).includes(subject))
      .map((each) => unhealthy(node, `its storage, seen from node ${node.name},`, each.subject, each)),
  ];
}
