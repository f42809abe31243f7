import type { Registration } from '../registration.ts';

export const statefulSetClaims: Registration = {
  name: 'statefulset-claims',
  summary: "Grows a StatefulSet's claims to the size that its manifest or annotation asks for",
  needs: 'api',
  rights: {
    'statefulsets.apps': ['list', 'watch', 'get'],
    persistentvolumeclaims: ['list', 'watch', 'get', 'patch'],
    'storageclasses.storage.k8s.io': ['list', 'watch', 'get'],
    events: ['create', 'patch'],
  },
  explainer: () => import('./explain.ts'),
  load: async () => (await import('./controller.ts')).statefulSetClaims,
};
