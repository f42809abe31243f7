import type { Attachment } from '../model/attachment.ts';
import type { Claim } from '../model/claim.ts';
import type { DiskName } from '../model/disk.ts';
import type { Volume } from '../model/volume.ts';
import type { DetailedPod } from './details.ts';
import type { Finding } from './finding.ts';
import type { ClusterSnapshot } from './snapshot.ts';

/** A controller's account of the objects that `explain` and `doctor` come across. Every part is optional. */
export interface Explainer<View = ClusterSnapshot> {
  /** Reads what it needs besides the chain pod, claim, volume, attachment and node, which has been read by then. */
  readonly read?: (view: View) => Promise<void>;
  readonly pod?: (view: View, pod: DetailedPod) => Finding[];
  /** `mayScan` allows a pass over all volumes, which is too slow to make for every claim of a cluster. */
  readonly claim?: (view: View, claim: Claim, mayScan: boolean) => Finding[];
  readonly volume?: (view: View, volume: Volume) => Finding[];
  readonly attachment?: (view: View, attachment: Attachment) => Finding[];
  /** A disk that a node has, or that a pod there needs. */
  readonly disk?: (view: View, place: { readonly node: string; readonly disk: DiskName }) => Finding[];
  /** A StatefulSet that `explain` was asked about, which may have claims and no pods. */
  readonly statefulSet?: (view: View, key: string) => Finding[];
  /** What only `doctor` reports, such as a fault in a StorageClass. */
  readonly cluster?: (view: View) => Finding[];
}
