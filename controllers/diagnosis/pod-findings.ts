import { lastWarning, type DetailedPod } from '../../pkg/findings/details.ts';
import { blameRequest } from '../../pkg/findings/blame.ts';
import { heldBy } from '../../pkg/findings/finalizers.ts';
import { aboutPod, refOf, withBlame, type Finding } from '../../pkg/findings/finding.ts';
import { splitKey } from '../../pkg/model/meta.ts';
import { ADMIN, describe, listClaims } from '../../pkg/findings/remedies.ts';
import { fullnessFindings, isFailing, podHealthFindings } from './condition-findings.ts';
import { containerErrors } from './container-findings.ts';
import { kubeletFindings, terminationFindings } from './kubelet-findings.ts';
import { missingDrivers, selfAttachFindings } from './node-findings.ts';
import { schedulingFindings } from './scheduler-findings.ts';
import type { Snapshot } from './snapshot.ts';

/** How attach-detach says that another node has the volume: up to Kubernetes 1.36, and from 1.37. */
const ATTACHED_ELSEWHERE = /^(Multi-Attach|Waiting for detach)/i;

/** What is wrong with the pod itself. Its claims and disks have findings of their own. */
export function podFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  const held = pod.shutDown ? pod.finalizers.map((name) => heldBy(refOf('pod', pod), pod, name)) : [];
  const ending = [...held, ...terminationFindings(view, pod)];
  if (pod.terminated) return ending;
  const checks = [
    missingClaims,
    schedulingFindings,
    missingDrivers,
    selfAttachFindings,
    kubeletFindings,
    containerErrors,
    fullVolumes,
    podHealthFindings,
    reportedAttachError,
  ];
  return [...ending, ...checks.flatMap((check) => check(view, pod))];
}

/** Most containers say why they crash only in their log, so a full volume is taken for the cause. */
const fullVolumes = (view: Snapshot, pod: DetailedPod): Finding[] =>
  (isFailing(pod) ? pod.claims : [])
    .flatMap((key) => view.claims.get(key) ?? [])
    .flatMap((claim) => fullnessFindings(view, claim));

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
  const finding = aboutPod(pod, reason, `the controller last reported: ${attach.message}`, advice, attach.firstAt);
  const request = {
    operation: 'attach',
    error: attach.message,
    object: finding.object,
    pod,
    node: pod.nodeName,
  } as const;
  // Without an RPC error, the event says only that the controller got no answer.
  return [attach.message.includes('rpc error') ? withBlame(finding, blameRequest(view, request)) : finding];
}
