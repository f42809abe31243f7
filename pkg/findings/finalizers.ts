import type { Finding, Ref } from './finding.ts';
import { ATTACHER_FINALIZER, EXTERNAL_DELETION_FINALIZER, IN_TREE_DELETION_FINALIZER } from '../model/names.ts';
import { on } from './remedies.ts';

const HOLDERS: readonly (readonly [prefix: string, holder: string])[] = [
  [EXTERNAL_DELETION_FINALIZER, "the driver's provisioner, until it has deleted the storage"],
  [IN_TREE_DELETION_FINALIZER, 'kube-controller-manager, until an in-tree plugin has deleted the storage'],
  [ATTACHER_FINALIZER, "the driver's attacher, until the volume is detached from every node"],
  ['snapshot.storage.kubernetes.io/', 'the snapshot controller, until a snapshot of it is ready'],
  ['provisioner.storage.kubernetes.io/cloning-protection', "the driver's provisioner, until a clone of it is ready"],
  ['batch.kubernetes.io/job-tracking', 'the job controller, until it has counted the pod'],
  ['foregroundDeletion', 'the garbage collector, until its dependents are gone'],
  ['orphan', 'the garbage collector, until its dependents are released'],
];

/** One finding for each of these finalizers, if the object is being deleted. */
export function heldBy(object: Ref, since: number | undefined, finalizers: readonly string[], detail = ''): Finding[] {
  if (since === undefined) return [];
  return finalizers.map((finalizer) => {
    const known = HOLDERS.find(([prefix]) => finalizer.startsWith(prefix))?.[1];
    const holder = known ?? `the controller that added it (${finalizer.split('/')[0] ?? ''})`;
    return {
      reason: 'FinalizerHeld',
      object,
      message: `being deleted, but finalizer ${finalizer} is held by ${holder}${detail}`,
      since,
      actor: holder.split(',')[0] ?? holder,
      advice:
        'Check that the holder runs; managedFields show who added the finalizer. Removing it by hand skips the clean-up that it guards',
      remedy: on('get', object, '-o', 'yaml', '--show-managed-fields'),
    };
  });
}
