import { lastWarning, type DetailedPod } from '../../pkg/model/details.ts';
import { parseCsiDisk } from '../../pkg/model/disk.ts';
import { heldBy } from '../../pkg/model/finalizers.ts';
import { aboutPod, refOf, type Finding } from '../../pkg/model/finding.ts';
import { splitKey } from '../../pkg/model/meta.ts';
import { affinityConflict, placesOf } from '../../pkg/model/placement.ts';
import { boundVolume } from '../../pkg/model/pod-claims.ts';
import { ADMIN, describe, listClaims, OWNER, podsOnNode } from '../../pkg/model/remedies.ts';
import { volumesOfPod } from '../attach-detach/desired-state.ts';
import { unsupportedPodFindings } from '../attach-detach/explain-warnings.ts';
import { ephemeralFindings } from '../ephemeral-volume/explain.ts';
import type { Snapshot } from './snapshot.ts';

/** A kubelet repeats a mount error every two minutes or so, and its events are thinned out to one in five. */
const STALE_WARNING_MS = 15 * 60_000;

/** What is wrong with the pod itself. Its claims and disks have findings of their own. */
export function podFindings(view: Snapshot, pod: DetailedPod): Finding[] {
  const held = heldBy(refOf('pod', pod), pod.shutDown ? pod.deletedAt : undefined, pod.finalizers);
  if (pod.terminated) return held;
  const checks = [
    missingClaims,
    ephemeralFindings,
    unsupportedPodFindings,
    unreachableVolumes,
    missingDrivers,
    reportedErrors,
  ];
  return [...held, ...checks.flatMap((check) => check(view, pod))];
}

function missingClaims(view: Snapshot, pod: DetailedPod): Finding[] {
  const advice = listClaims(pod.namespace, 'Create the claim, or correct its name in the pod');
  return pod.claims
    .filter((key) => view.claims.lacks(key) && !pod.ephemeralClaims.includes(key))
    .map((key) => aboutPod(pod, 'ClaimMissing', `claim ${splitKey(key).name} does not exist`, advice));
}

function unreachableVolumes(view: Snapshot, pod: DetailedPod): Finding[] {
  const volumes = pod.claims.flatMap((key) => boundVolume(view, pod, key) ?? []).filter((each) => each.nodeAffinity);
  const places = volumes.length ? placesOf(view, pod) : undefined;
  if (!places || (pod.nodeName && places.length === 0)) return [];
  return volumes.flatMap((volume) => {
    const conflict = affinityConflict(volume, places);
    if (!conflict) return [];
    const where = pod.nodeName ? `the pod's node ${pod.nodeName} has` : 'the nodes that the pod may run on offer';
    const message = `the node affinity of volume ${volume.name} needs ${conflict.asks}, but ${where} ${conflict.offered}`;
    return aboutPod(pod, 'NodeAffinityConflict', message, {
      actor: OWNER,
      advice: 'Let the pod run on a node that can reach the volume, or add such a node',
      remedy: ['get', 'nodes', '-L', conflict.keys.join()],
    });
  });
}

function missingDrivers(view: Snapshot, pod: DetailedPod): Finding[] {
  const node = view.nodes.get(pod.nodeName);
  if (!node || view.csiNodes.hidden) return [];
  const registered = view.csiNodes.get(node.name)?.nodeIds;
  const drivers = volumesOfPod(view, pod).flatMap(({ disk }) => {
    const driver = parseCsiDisk(disk)?.driver;
    // With no CSINode at all, a finished attach is the better witness.
    const isPresent = registered ? registered.has(driver ?? '') : node.attached.has(disk);
    return driver && !isPresent ? driver : [];
  });
  return [...new Set(drivers)].map((driver) =>
    aboutPod(
      pod,
      'DriverNotOnNode',
      `driver ${driver} is not registered on node ${node.name}: no CSINode of that name lists it`,
      {
        actor: `the administrator of ${driver}`,
        advice: "Check that the driver's node plugin runs on this node; its DaemonSet may lack a toleration",
        remedy: podsOnNode(node.name),
      },
    ),
  );
}

/** What only the scheduler or the kubelet knows, and what events tell of objects that are hidden. */
function reportedErrors(view: Snapshot, pod: DetailedPod): Finding[] {
  const self = refOf('pod', pod);
  if (!pod.nodeName) {
    const { message = '', since } = pod.unschedulable ?? {};
    const advice = describe(OWNER, self, "Read the scheduler's reasons for each node");
    return /volume|storage/i.test(message)
      ? [aboutPod(pod, 'Unschedulable', `the scheduler says: ${message}`, advice, since)]
      : [];
  }
  if (pod.phase !== 'Pending') return [];
  const findings: Finding[] = [];
  const mount = lastWarning(view.warnings, pod, 'FailedMount', 'FailedMapVolume');
  if (mount && view.now - mount.lastAt < STALE_WARNING_MS) {
    const advice = describe(
      `the kubelet of node ${pod.nodeName}`,
      self,
      'Mend what it reports; it tries again by itself',
    );
    findings.push(aboutPod(pod, 'MountFailed', `the kubelet last reported: ${mount.message}`, advice, mount.firstAt));
  }
  const attach = view.seesAttachments ? undefined : lastWarning(view.warnings, pod, 'FailedAttachVolume');
  if (attach) {
    const reason = attach.message.startsWith('Multi-Attach') ? 'AttachedElsewhere' : 'AttachFailed';
    const advice = describe(
      ADMIN,
      self,
      'Read its events, or ask someone who may read attachments and nodes to explain it',
    );
    findings.push(aboutPod(pod, reason, `the controller last reported: ${attach.message}`, advice, attach.firstAt));
  }
  return findings;
}
