import type { Claim, DataSource } from '../../pkg/model/claim.ts';
import { lastWarning } from '../../pkg/findings/details.ts';
import { refOf, someOf, type Blame } from '../../pkg/findings/finding.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { IS_DEFAULT_CLASS, SELECTED_NODE, STORAGE_PROVISIONER } from '../../pkg/model/names.ts';
import { ADMIN, checkDriver, describe, listClaims, on, OWNER } from '../../pkg/findings/remedies.ts';
import { didYouMean } from '../../pkg/findings/spelling.ts';
import type { BinderSnapshot } from './view.ts';

/** The two sources that a CSI provisioner copies itself. It leaves any other to a populator. */
export const isClone = ({ apiGroup, kind }: DataSource): boolean => !apiGroup && kind === 'PersistentVolumeClaim';
export const isSnapshot = ({ apiGroup, kind }: DataSource): boolean =>
  apiGroup === 'snapshot.storage.k8s.io' && kind === 'VolumeSnapshot';

/** Why no volume has been made for a claim that was handed to its provisioner. */
export function provisioningBlame(view: BinderSnapshot, claim: Claim): Blame | undefined {
  const provisioner = claim.annotations[STORAGE_PROVISIONER] ?? '';
  const blame = selectedNodeBlame(view, claim) ?? (claim.dataSource && sourceBlame(view, claim, claim.dataSource));
  const failure = lastWarning(view.warnings, claim, 'ProvisioningFailed', 'UnrecognizedDataSourceKind');
  if (failure) {
    const detail = `${blame ? `${blame.detail}. ` : ''}The last error was: ${failure.message}`;
    return { ...(blame ?? checkDriver('provisioner', provisioner)), detail };
  }
  if (blame || !view.drivers.lacks(provisioner)) return blame;
  return {
    ...checkDriver('provisioner', provisioner),
    detail: `No CSIDriver has that name, so it may be misspelt or not installed${didYouMean(provisioner, view.drivers.values())}`,
    cause: refOf('csidriver', { name: provisioner }),
  };
}

function selectedNodeBlame(view: BinderSnapshot, claim: Claim): Blame | undefined {
  const node = claim.annotations[SELECTED_NODE];
  if (!node || !view.nodes.lacks(node)) return undefined;
  return {
    detail: `The volume is to be made for node ${node}, which no longer exists`,
    actor: OWNER,
    advice: 'Remove the selected node from the claim, so that the scheduler picks another',
    remedy: on('annotate', refOf('pvc', claim), `${SELECTED_NODE}-`),
  };
}

function sourceBlame(view: BinderSnapshot, claim: Claim, source: DataSource): Blame | undefined {
  const { kind, name, namespace, apiGroup } = source;
  const subject = `Its data source, ${kind} ${name},`;
  const advice = 'Create the source, or create the claim again with another';
  if (isClone(source)) {
    if (view.claims.lacks(keyOf(source)))
      return { detail: `${subject} does not exist`, ...listClaims(namespace, advice) };
    const { phase = 'Bound' } = view.claims.get(keyOf(source)) ?? {};
    if (phase === 'Bound') return undefined;
    const next = describe(OWNER, refOf('pvc', source), 'A claim can be cloned only once it is Bound');
    return { detail: `${subject} is ${phase}`, ...next };
  }
  if (isSnapshot(source)) {
    const remedy = ['get', 'volumesnapshots', '-n', namespace];
    if (view.volumeSnapshots.lacks(keyOf(source)))
      return { detail: `${subject} does not exist`, actor: OWNER, advice, remedy };
    const snapshot = view.volumeSnapshots.get(keyOf(source));
    if (!snapshot || snapshot.ready) return undefined;
    return {
      detail: `${subject} is not ready to use${snapshot.error ? `: ${snapshot.error}` : ''}`,
      actor: 'the snapshot controller',
      advice: "If this lasts, check that the snapshot controller and the driver's snapshotter run",
      remedy,
    };
  }
  return {
    detail: `${subject} is left by the provisioner to a volume populator, which has not filled a volume`,
    ...describe(
      `the volume populator of ${kind}.${apiGroup}`,
      refOf('pvc', claim),
      `Check that ${kind} ${name} exists, and that its populator is installed and runs`,
    ),
  };
}

/** For a claim that names no class, in a cluster that has no default class. */
export function defaultClassBlame(view: BinderSnapshot, claim: Claim): Blame | undefined {
  if (claim.className !== undefined) return undefined;
  const names = [...view.classes.values()].map(({ name }) => name).sort();
  const [only] = names.length === 1 ? names : [];
  return {
    detail: `No StorageClass is the default; the cluster has ${someOf(names) || 'none at all'}`,
    cause: refOf('storageclass', { name: '' }),
    actor: ADMIN,
    advice: only
      ? `Set storageClassName in the claim. Or make ${only} the default, for every claim that names no class`
      : `Set storageClassName in the claim, or annotate a class with ${IS_DEFAULT_CLASS}=true`,
    remedy: only
      ? on('annotate', refOf('storageclass', { name: only }), '--overwrite', `${IS_DEFAULT_CLASS}=true`)
      : ['get', 'storageclass'],
  };
}
