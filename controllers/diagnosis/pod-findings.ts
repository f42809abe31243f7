import { lastWarning, type DetailedPod } from '../../pkg/findings/details.ts';
import { heldBy } from '../../pkg/findings/finalizers.ts';
import { aboutPod, refOf, type Finding } from '../../pkg/findings/finding.ts';
import { splitKey } from '../../pkg/model/meta.ts';
import { ADMIN, describe, listClaims } from '../../pkg/findings/remedies.ts';
import { kubeletFindings, terminationFindings } from './kubelet-findings.ts';
import { missingDrivers, selfAttachFindings } from './node-findings.ts';
import { schedulingFindings } from './scheduler-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** How attach-detach says that another node has the volume: up to Kubernetes 1.36, and from 1.37. */
const ATTACHED_ELSEWHERE = /^(Multi-Attach|Waiting for detach)/i;

/** What is wrong with the pod itself. Its claims and disks have findings of their own. */
export function podFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  const held = heldBy(refOf('pod', pod), pod.shutDown ? pod.deletedAt : undefined, pod.finalizers);
  const ending = [...held, ...terminationFindings(view, pod)];
  if (pod.terminated) return ending;
  const checks = [
    missingClaims,
    schedulingFindings,
    missingDrivers,
    selfAttachFindings,
    kubeletFindings,
    reportedAttachError,
  ];
  return [...ending, ...checks.flatMap((check) => check(view, pod))];
}

function missingClaims(view: Snapshot, pod: DetailedPod): Finding[] {
  const advice = listClaims(pod.namespace, 'Create the claim, or correct its name in the pod');
  return pod.claims
    .filter((key) => view.claims.lacks(key) && !pod.ephemeralClaims.includes(key))
    .map((key) => aboutPod(pod, 'ClaimMissing', `claim ${splitKey(key).name} does not exist`, advice));
}

/** For a user who may not read attachments: what the pod's events say of them. */
function reportedAttachError(view: Snapshot, pod: DetailedPod): Finding[] {
  if (view.seesAttachments || pod.phase !== 'Pending' || pod.hasSandbox) return [];
  const attach = lastWarning(view.warnings, pod, 'FailedAttachVolume');
  if (!attach) return [];
  const reason = ATTACHED_ELSEWHERE.test(attach.message) ? 'AttachedElsewhere' : 'AttachFailed';
  const advice = describe(
    ADMIN,
    refOf('pod', pod),
    'Read its events, or ask someone who may read attachments and nodes to explain it',
  );
  return [aboutPod(pod, reason, `the controller last reported: ${attach.message}`, advice, attach.firstAt)];
}
