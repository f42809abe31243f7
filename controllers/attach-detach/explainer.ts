import type { Explainer } from '../../pkg/findings/explainer.ts';
import {
  forcedDetachFindings,
  policyFindings,
  unsupportedPodFindings,
  unsupportedVolumeFindings,
} from './explain-warnings.ts';
import { doubleUse } from './explain-holders.ts';
import { attachmentFindings, volumeOnNodeFindings } from './explain.ts';
import type { AttachSnapshot } from './view.ts';

export const explainer: Explainer<AttachSnapshot> = {
  pod: (view, pod) => (pod.terminated ? [] : unsupportedPodFindings(view, pod)),
  volume: (view, volume) => [
    ...forcedDetachFindings(view, volume),
    ...(volume.disk ? doubleUse(view, volume.disk) : []),
  ],
  attachment: attachmentFindings,
  disk: volumeOnNodeFindings,
  cluster: (view) => [
    ...[...view.volumes.values()].flatMap(unsupportedVolumeFindings),
    ...[...view.classes.values()].flatMap((storageClass) => policyFindings(view, storageClass)),
  ],
};
