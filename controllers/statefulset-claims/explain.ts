import { warningsAbout } from '../../pkg/findings/details.ts';
import type { Explainer } from '../../pkg/findings/explainer.ts';
import { refOf, type Advice, type Finding } from '../../pkg/findings/finding.ts';
import { ADMIN, checkQuota, controllerActor, describe, mergePatch, on, OWNER } from '../../pkg/findings/remedies.ts';
import type { ClusterSnapshot, ListScope, SnapshotTable } from '../../pkg/findings/snapshot.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { keyOf, type Meta } from '../../pkg/model/meta.ts';
import { CLAIM_SIZES, GROW_LIMIT } from '../../pkg/model/names.ts';
import type { StatefulSet } from '../../pkg/model/stateful-set.ts';
import { candidatesFor, claimsByStem, ownerAmong, stemsOf, type Candidate } from './decide-owner.ts';
import { cannotGrow, decideClaim, decideSet, type ClaimWait } from './decide.ts';

/** Beyond this many namespaces, one list of the whole cluster is quicker than one for each. */
const MOST_LISTS = 20;

/** Lists the namespaces of these objects, unless that has been done. */
async function listBeside(table: SnapshotTable<Meta>, objects: readonly Meta[], scope: ListScope): Promise<void> {
  const namespaces = [...new Set(objects.map(({ namespace }) => namespace))].filter(
    (namespace) => !table.listed.has('') && !table.listed.has(namespace),
  );
  if (namespaces.length > MOST_LISTS) await table.list(scope);
  else await Promise.all(namespaces.map((namespace) => table.list({ ...scope, namespace })));
}

async function read(view: ClusterSnapshot): Promise<void> {
  const numbered = (): Claim[] => [...view.claims.values()].filter(claimsByStem);
  const owners = [...view.owners.statefulset.values()];
  await listBeside(view.statefulSets, [...numbered(), ...owners], { cached: true });
  // No pod leads to the claims that a scale-down has left.
  const annotated = owners.filter((owner) => view.statefulSets.get(keyOf(owner))?.claimSizes !== undefined);
  await listBeside(view.claims, annotated, { cached: true });
  const growing = numbered().filter((claim) => decideClaim(view, keyOf(claim)).action?.kind === 'grow-claim');
  await listBeside(view.warnings, growing, { fieldSelector: 'type=Warning' });
}

function setFindings(set: StatefulSet): Finding[] {
  const { wait } = decideSet(set);
  if (!wait) return [];
  const object = refOf('statefulset', set);
  const advice = `Correct ${CLAIM_SIZES}. It takes the names of the set's templates, as in data=20Gi,wal=5Gi`;
  return [{ reason: wait.reason, object, message: wait.message, ...describe(OWNER, object, advice) }];
}

function adviceFor(view: ClusterSnapshot, reason: ClaimWait, claim: Claim, { set, template }: Candidate): Advice {
  const storageClass = refOf('storageclass', { name: claim.className ?? '' });
  if (reason === 'ClaimOfUnknownSet') {
    const labels = Object.entries(set.selector.matchLabels ?? {}).map((pair) => pair.join('='));
    const advice = `If the claim belongs to set ${set.name}, give it the labels of that set's selector`;
    return labels.length
      ? { actor: OWNER, advice, remedy: on('label', refOf('pvc', claim), '--overwrite', ...labels) }
      : describe(OWNER, refOf('statefulset', set), advice);
  }
  if (reason === 'SetGrowthCapped') {
    const remedy = on('annotate', storageClass, '--overwrite', `${GROW_LIMIT}=${template.size.text}`);
    return { actor: ADMIN, advice: 'Ask for less, or raise the limit. It holds for every claim of the class', remedy };
  }
  if (!view.classes.get(storageClass.name))
    return describe(OWNER, refOf('pvc', claim), 'Create its class again, or copy the data to a larger claim');
  const advice = 'If its driver can expand volumes, allow that. If not, copy the data to a larger claim';
  return { actor: ADMIN, advice, remedy: mergePatch(storageClass, { allowVolumeExpansion: true }) };
}

/** The growth is due. Only the controller's event tells whether it was tried and refused. */
function dueFinding(view: ClusterSnapshot, claim: Claim, wantedBy: Candidate, size = wantedBy.template.size): Finding {
  const { set, template } = wantedBy;
  const object = refOf('pvc', claim);
  const refusal = warningsAbout(view.warnings, set).find(
    // The same reason is given for a class that could not expand, which is no longer so.
    ({ reason, message }) =>
      reason === 'SetGrowthRefused' &&
      message.startsWith(cannotGrow(claim, size)) &&
      / [45]\d\d |: admission /.test(message),
  );
  if (refusal) {
    const { message, firstAt: since } = refusal;
    return { reason: 'SetGrowthRefused', object, message, since, ...checkQuota(claim.namespace) };
  }
  return {
    reason: 'SetGrowthPending',
    // With no annotation, nobody may expect anything of a controller that is off by default.
    severity: template.isAnnotated ? undefined : 'info',
    object,
    message: `it requests ${claim.request.text}, and StatefulSet ${set.name} asks for ${template.size.text}`,
    actor: controllerActor('statefulset-claims'),
    advice: "If this lasts, check that statefulset-claims runs. The chart's mode=add-on installs it on any cluster",
    remedy: ['get', 'deployments', '-A', '-l', 'app.kubernetes.io/name=volume-controllers'],
  };
}

function growthFindings(view: ClusterSnapshot, claim: Claim): Finding[] {
  const { action, wait, wantedBy } = decideClaim(view, keyOf(claim));
  if (!wantedBy) return [];
  // A class that the user may not read is not a class that is missing.
  const isClassUnknown = wait?.reason === 'SetGrowthRefused' && view.classes.hidden;
  if (!wait || isClassUnknown)
    return [dueFinding(view, claim, wantedBy, action?.kind === 'grow-claim' ? action.size : undefined)];
  const { reason, message } = wait;
  return [{ reason, object: refOf('pvc', claim), message, ...adviceFor(view, reason, claim, wantedBy) }];
}

export const explainer: Explainer = {
  read,
  statefulSet(view, key) {
    const set = view.statefulSets.get(key);
    if (!set) return [];
    const claims = stemsOf(set).flatMap((stem) => view.claims.by(claimsByStem, stem));
    return [...setFindings(set), ...claims.flatMap((claim) => growthFindings(view, claim))];
  },
  claim(view, claim) {
    const owner = ownerAmong(candidatesFor(view.statefulSets, claim), claim);
    return [...(owner ? setFindings(owner.set) : []), ...growthFindings(view, claim)];
  },
};
