import type { Registration } from '../registration.ts';

const FOLLOW = ['list', 'watch'] as const;

export const findings: Registration = {
  name: 'findings',
  summary: "Exports doctor's findings and the cluster's storage as metrics, and changes nothing",
  needs: 'api',
  rights: {
    pods: FOLLOW,
    persistentvolumeclaims: FOLLOW,
    persistentvolumes: FOLLOW,
    nodes: FOLLOW,
    // Its only event is the one on its Lease.
    events: [...FOLLOW, 'create', 'patch'],
    'volumeattachments.storage.k8s.io': FOLLOW,
    'csidrivers.storage.k8s.io': FOLLOW,
    'csinodes.storage.k8s.io': FOLLOW,
    'csistoragecapacities.storage.k8s.io': FOLLOW,
    'storageclasses.storage.k8s.io': FOLLOW,
    'volumeattributesclasses.storage.k8s.io': FOLLOW,
    'volumesnapshots.snapshot.storage.k8s.io': FOLLOW,
    'statefulsets.apps': FOLLOW,
    'deployments.apps': FOLLOW,
    'jobs.batch': FOLLOW,
  },
  load: async () => (await import('./controller.ts')).findings,
};
