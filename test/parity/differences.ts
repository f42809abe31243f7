// The deliberate differences, by their names in docs/reference/differences.md. A rule is given these facts:
//   theirs(kind), ours(kind)  the sequence's objects on each side now
//   before(kind)              upstream's, before the last step
//   ever(kind)                upstream's, before each step and now
//   step                      the last step's actions

import { PV, PVC } from './objects.ts';

const VA = 'VolumeAttachment';
const named = (objects, name) => objects.find(({ metadata }) => metadata.name === name);
const annotation = (object, key) => object?.metadata.annotations?.[key];
const subjectOf = (path) => /\/(\S+)/.exec(path)?.[1];
const claimsOf = ({ metadata, spec }) =>
  spec.volumes.flatMap((volume) =>
    volume.ephemeral ? `${metadata.name}-${volume.name}` : (volume.persistentVolumeClaim?.claimName ?? []),
  );
const volumesOf = (pod, ever) =>
  ever(PV)
    .filter(({ spec }) => claimsOf(pod).includes(spec.claimRef?.name))
    .map(({ spec }) => spec);
const sourcesOf = (path, { ever }) =>
  ever('Pod')
    .filter(({ metadata }) => metadata.name === subjectOf(path))
    .flatMap((pod) => [...pod.spec.volumes, ...volumesOf(pod, ever)]);
const isOnDeletedNode = ({ spec }, { ours }) => spec.nodeName !== undefined && !named(ours('Node'), spec.nodeName);
const hasBrokenClaim = (pod, { ours, ever }) =>
  claimsOf(pod).some((name) => {
    const claim = named(ours(PVC), name);
    const isBound = claim?.status.phase === 'Bound';
    const versions = ever(PVC).filter(({ metadata }) => metadata.name === name);
    const wereBound = new Set(
      versions.flatMap(({ metadata, status }) => (status.phase === 'Bound' ? metadata.uid : [])),
    );
    return wereBound.size > (isBound ? 1 : 0);
  });
const isCutOff = (pod, facts) => isOnDeletedNode(pod, facts) || hasBrokenClaim(pod, facts);
const onlyOurs = (pattern) => (difference) => pattern.test(difference.path) && difference.upstream === undefined;
const isAttachFailure = onlyOurs(/^Event Pod\S+ Warning FailedAttachVolume /);

const podsCountedIn = (path, { theirs }) =>
  path.startsWith('Metric storage_count_attachable_volumes_in_use')
    ? theirs('Pod').filter(({ spec }) => path.includes(`"${spec.nodeName}"`))
    : [];
const inlineCsiCount = (path, facts) =>
  podsCountedIn(path, facts).flatMap(({ spec }) =>
    spec.volumes.filter(({ csi }) => csi && path.includes(`:${csi.driver}"`)),
  ).length;
const repeatedClaimCount = (path, facts) =>
  podsCountedIn(path, facts).reduce((sum, pod) => sum + claimsOf(pod).length - new Set(claimsOf(pod)).size, 0);

/** Each excuses one field, event or series. The sequence goes on. */
export const TOLERANCES = {
  records: onlyOurs(/^\S+ metadata annotations volume-controllers/),
  'force-detach-event': onlyOurs(/^Event \S+ Warning ForceDetach /),
  // Only a run that outlasts the six minutes meets this.
  'force-detach-clock': ({ path, ours }) => /^Metric \S+_forced_detaches reason="timeout"$/.test(path) && !ours,
  'recycler-events': onlyOurs(/^Event \S+ Normal RecyclerPod /),
  'recycler-script': ({ path }) => /^Pod\/recycler-for-\S+ spec containers 0 args 1$/.test(path),
  'deletion-finalizer': ({ path, ours }) => path.endsWith(' finalizer kubernetes.io/pv-controller') && !ours,
  'host-path': ({ path }) => /^Metric .*delete".*"kubernetes.io\/host-path"/.test(path),
  flex: (difference, facts) =>
    /^Metric .*"example.com\/flex"/.test(difference.path) ||
    (isAttachFailure(difference) && sourcesOf(difference.path, facts).some(({ flexVolume }) => flexVolume)),
  'every-pod-told'(difference, { ever }) {
    const pods = ever('Pod').filter(({ metadata }) => metadata.name === subjectOf(difference.path));
    const wasTold = ({ metadata }) =>
      ever('Event').some((event) => event.reason === 'FailedAttachVolume' && event.involvedObject.uid === metadata.uid);
    const isNeighbour = ({ spec }) => pods.some((pod) => pod.spec.nodeName === spec.nodeName);
    const isInTheWay = ({ metadata, status }) => metadata.finalizers || status.attachError;
    return (
      isAttachFailure(difference) &&
      (ever('Pod').some((other) => isNeighbour(other) && wasTold(other)) || ever(VA).some(isInTheWay))
    );
  },
  'inline-csi-count': ({ path, upstream, ours = 0 }, facts) =>
    upstream > ours && upstream - ours === inlineCsiCount(path, facts),
  'repeated-claim-count'({ path, upstream, ours }, facts) {
    const surplus = upstream - ours - inlineCsiCount(path, facts);
    return surplus > 0 && surplus <= repeatedClaimCount(path, facts);
  },
  'portworx-label'({ path, upstream, ours }, { theirs }) {
    const [, plugin, mode] =
      /^Metric pv_collector_total_pv_count plugin_name="(.*)",volume_mode="(.*)"/.exec(path) ?? [];
    const { length } = theirs(PV).filter(({ spec }) => spec.portworxVolume && spec.volumeMode === mode);
    if (plugin === 'kubernetes.io/portworx-volume') return upstream === undefined;
    return plugin === 'N/A' && upstream - (ours ?? 0) === length;
  },
  'wanted-count': ({ path, upstream, ours = 0 }, facts) =>
    path.endsWith('state="desired_state_of_world"') &&
    upstream > ours &&
    facts.ours('Pod').some((pod) => isCutOff(pod, facts)),
  'operation-series': ({ path, ours }) =>
    /^Metric .*("verify_volumes_are|_(at|de)tach",status="fail-unknown")/.test(path) && !ours,
  'tie-passing-event'({ path }, { ours, theirs }) {
    if (/^Event PersistentVolume\/\S+ \w+ VolumeFailed/.test(path))
      return ![ours, theirs].some((objects) => named(objects(PV), subjectOf(path)));
    const claim =
      /^Event PersistentVolumeClaim\S+ Warning VolumeMismatch /.test(path) && named(ours(PVC), subjectOf(path));
    const holder = claim && named(ours(PV), claim.spec.volumeName)?.spec.claimRef;
    return holder?.uid && holder.name !== claim.metadata.name;
  },
  'beta-class-label': ({ path }, { theirs }) =>
    /^Metric pv_collector_(un)?bound_pv_count /.test(path) &&
    theirs(PV).some((volume) => {
      const beta = annotation(volume, 'volume.beta.kubernetes.io/storage-class');
      const classes = [beta, volume.spec.storageClassName ?? ''];
      return beta !== undefined && beta !== classes[1] && classes.some((name) => path.endsWith(`"${name}"`));
    }),
  'deleter-label': ({ path }) => path.startsWith('Metric volume_operation_total_seconds_count operation_name="delete"'),
};

/** The pairs of objects of one name that differ in `read`, upstream's first. */
function disagreements({ theirs, ours }, kind, read) {
  return theirs(kind)
    .map((object) => [object, named(ours(kind), object.metadata.name)])
    .filter(([their, our]) => our && read(their) && read(our) && read(their) !== read(our));
}

/** The two volumes, as they were before the step, for each claim that got another on each side. */
const rivalVolumes = (facts) =>
  disagreements(facts, PVC, ({ spec }) => spec.volumeName).map((claims) =>
    claims.map(({ spec }) => named(facts.before(PV), spec.volumeName) ?? named(facts.theirs(PV), spec.volumeName)),
  );

/** Every VolumeAttachment and every entry of `volumesAttached`, as `node what`. */
const attachmentsOf = (objects) => [
  ...objects(VA).map(
    ({ metadata, spec }) => `${spec.nodeName} ${JSON.stringify(spec.source)} ${!metadata.deletionTimestamp}`,
  ),
  ...objects('Node').flatMap(({ metadata, status }) =>
    (status.volumesAttached ?? []).map(({ name }) => `${metadata.name} ${name}`),
  ),
];

/** The attachments that the first side has and all the others lack. */
const attachedOnlyBy = (side, ...others) =>
  attachmentsOf(side)
    .filter((each) => !others.some((other) => attachmentsOf(other).includes(each)))
    .map((each) => ({ node: each.split(' ')[0], what: each.slice(each.indexOf(' ')) }));

/** Each is a cause after which the sides hold different objects. The sequence ends there. */
export const DIVERGENCES = {
  'owed-volume': (facts) =>
    disagreements(facts, PV, ({ spec }) => spec.claimRef?.name).some(([, { metadata, spec }]) => {
      const claim = named(facts.before(PVC), spec.claimRef.name);
      return claim?.spec.volumeName === metadata.name && annotation(claim, 'pv.kubernetes.io/bind-completed');
    }),
  'healed-claim-ref': (facts) =>
    disagreements(facts, PVC, ({ status }) => status.phase).some(([their, our]) => {
      const claimRef = named(facts.theirs(PV), their.spec.volumeName)?.spec.claimRef;
      return our.status.phase === 'Bound' && claimRef?.name === their.metadata.name && !claimRef.uid;
    }),
  'held-volume': ({ ours }) =>
    ours(PV).some(({ metadata, spec: { claimRef, persistentVolumeReclaimPolicy } }) => {
      const claim = claimRef?.uid && named(ours(PVC), claimRef.name);
      const isRestored = claim?.spec?.volumeName === metadata.name && claim.metadata.uid !== claimRef.uid;
      return isRestored && persistentVolumeReclaimPolicy !== 'Retain';
    }),
  'tie-claims': (facts) =>
    disagreements(facts, PV, ({ spec }) => spec.claimRef?.name).some((volumes) =>
      volumes.every(({ spec }) => named(facts.before(PVC), spec.claimRef.name)?.status.phase !== 'Bound'),
    ),
  'tie-deleted-volume': ({ theirs, ours, before, step }) =>
    step.some(({ object: { kind, metadata }, changes }) => {
      const isEdited = kind === PV && changes?.spec?.claimRef !== undefined;
      const volumeIn = (objects) => objects(PV).find((volume) => volume.metadata.name.endsWith(metadata.name.slice(1)));
      return isEdited && volumeIn(before)?.metadata.deletionTimestamp && !(volumeIn(theirs) && volumeIn(ours));
    }),
  'tie-volumes': (facts) =>
    rivalVolumes(facts).some(
      ([{ spec: a }, { spec: b }]) =>
        (a.claimRef && b.claimRef) ||
        (!a.claimRef &&
          !b.claimRef &&
          a.accessModes.length === b.accessModes.length &&
          (a.accessModes.join() !== b.accessModes.join() || a.capacity.storage === b.capacity.storage)),
    ),
  'tie-nodes': ({ theirs, ours, before }) =>
    attachedOnlyBy(theirs, ours, before).some(({ what }) =>
      attachedOnlyBy(ours, theirs, before).some((our) => our.what === what),
    ),
  'reserved-first': (facts) => rivalVolumes(facts).some(([their, our]) => our.spec.claimRef && !their.spec.claimRef),
  'deleted-node': (facts, differences) =>
    attachedOnlyBy(facts.theirs, facts.ours).some(({ node }) => !named(facts.ours('Node'), node)) ||
    differences.some(({ path, ours }) => {
      const pod = path.startsWith('Event Pod/') && named(facts.ours('Pod'), subjectOf(path));
      return pod && !ours && isOnDeletedNode(pod, facts);
    }),
  'dead-pod': (facts) =>
    attachedOnlyBy(facts.theirs, facts.ours).some(({ node }) => {
      const { spec, status } = named(facts.ours('Node'), node) ?? {};
      const isReady = status?.conditions[0].status === 'True';
      const hadNone = !facts.before(VA).some((each) => each.spec.nodeName === node && !each.metadata.deletionTimestamp);
      const letsGo = ({ metadata }) =>
        metadata.deletionTimestamp && (hadNone || spec?.taints || metadata.deletionGracePeriodSeconds === 0);
      return !isReady && facts.ours('Pod').some((pod) => pod.spec.nodeName === node && letsGo(pod));
    }),
  'csi-node': ({ theirs, ours }) =>
    ours(VA).some(
      ({ metadata, spec }) =>
        spec.attacher === 'pxd.portworx.com' &&
        !named(theirs(VA), metadata.name) &&
        !named(theirs('CSINode'), spec.nodeName),
    ),
  'one-attachment': ({ theirs, ours }) =>
    theirs(VA).some(
      ({ metadata, spec }) =>
        !named(ours(VA), metadata.name) &&
        ours(VA).some(
          (other) =>
            (other.metadata.deletionTimestamp || other.status.attachError) &&
            JSON.stringify(other.spec.source) === JSON.stringify(spec.source),
        ),
    ),
  'deletion-finalizer': ({ theirs, ours }) =>
    theirs(PV).some(
      ({ metadata: { name, deletionTimestamp, finalizers } }) =>
        deletionTimestamp && finalizers.includes('kubernetes.io/pv-controller') && !named(ours(PV), name),
    ),
  flex: ({ theirs }) =>
    theirs(PVC).some((claim) => annotation(claim, 'volume.kubernetes.io/storage-resizer') === 'example.com/flex'),
  'changed-scrub': ({ theirs, ours, before }) =>
    theirs('Pod').some(({ metadata: { name } }) => {
      const volume = /^recycler-for-(.*)/.exec(name)?.[1];
      return volume && !named(ours('Pod'), name) && (named(before('Pod'), name) || !named(ours(PV), volume));
    }),
};

export const toleranceOf = (difference, facts) =>
  Object.keys(TOLERANCES).find((name) => TOLERANCES[name](difference, facts));
export const divergenceOf = (facts, differences) =>
  Object.keys(DIVERGENCES).find((name) => DIVERGENCES[name](facts, differences));
