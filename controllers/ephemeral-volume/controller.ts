import { isConflict } from '../../pkg/kube/errors.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { podsByClaim } from '../../pkg/model/indexes.ts';
import { Claims, Pods } from '../../pkg/model/kinds.ts';
import { keyOf, splitKey } from '../../pkg/model/meta.ts';
import { PODS } from '../../pkg/model/resources.ts';
import type { WireClaim, WirePod } from '../../pkg/model/wire.ts';
import { ownLease, type Controller } from '../../pkg/runtime/controller.ts';
import { decideEphemeral, failedBinding, type EphemeralAction } from './decide.ts';

function claimFor({ pod, volumeName, intent }: EphemeralAction, wire: WirePod): WireClaim {
  const template = wire.spec?.volumes?.find(({ name }) => name === volumeName)?.ephemeral?.volumeClaimTemplate;
  const owner = {
    apiVersion: PODS.apiVersion,
    kind: PODS.kind,
    name: pod.name,
    uid: pod.uid,
    controller: true,
    blockOwnerDeletion: true,
  };
  const { labels, annotations } = template?.metadata ?? {};
  return { metadata: { ...splitKey(intent), labels, annotations, ownerReferences: [owner] }, spec: template?.spec };
}

/** Makes the claims of generic ephemeral volumes. The garbage collector deletes them with their pod. */
export const ephemeralVolume: Controller = {
  name: 'ephemeral-volume',
  leaseName: ownLease('ephemeral-volume'),
  eventSource: 'ephemeral_volume',
  watches: [Pods, Claims],
  start(context) {
    const pods = context.cachedClient(Pods);
    const claims = context.cachedClient(Claims);
    const attempts = context.metrics.counter('ephemeral_volume_controller_create_total', 'Attempts to create a claim.');
    const failures = context.metrics.counter(
      'ephemeral_volume_controller_create_failures_total',
      'Such attempts that failed.',
    );
    const loop = context.loop<EphemeralAction>({
      name: 'ephemeral_volume',
      workers: 16,
      decide: (key) => decideEphemeral({ pods, claims }, key),
      async apply(action, decideAgain) {
        // The cache does not hold the claim's template.
        const wire = await pods.refresh<WirePod>(keyOf(action.pod));
        if (wire?.metadata?.uid !== action.pod.uid || decideAgain()?.intent !== action.intent) return;
        attempts.inc();
        await claims.create(claimFor(action, wire)).catch((error: unknown) => {
          failures.inc();
          if (!isConflict(error))
            context.recorder.event(failedBinding(action.pod, action.volumeName, messageOf(error)));
          throw error;
        });
      },
    });
    pods.onChange((pod) => {
      if (pod.ephemeralClaims.length) loop.add(keyOf(pod));
    });
    claims.onChange((claim, before, after) => {
      if (before && after && before.ownerUid === after.ownerUid) return;
      for (const pod of pods.by(podsByClaim, keyOf(claim))) if (pod.ephemeralClaims.length) loop.add(keyOf(pod));
    });
    for (const pod of pods.values()) if (pod.ephemeralClaims.length) loop.add(keyOf(pod), 'backlog');
  },
};
