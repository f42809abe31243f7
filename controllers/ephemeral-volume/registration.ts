import { UPSTREAM_NAMES } from '../../pkg/kcm/names.ts';
import type { Registration } from '../registration.ts';

export const ephemeralVolume: Registration = {
  name: 'ephemeral-volume',
  summary: 'Makes the claims of generic ephemeral volumes',
  needs: 'api',
  twin: UPSTREAM_NAMES['ephemeral-volume'],
  rights: {
    pods: ['list', 'watch', 'get'],
    // The OwnerReferencesPermissionEnforcement admission plugin asks for this, since a claim blocks its pod's deletion.
    'pods/finalizers': ['update'],
    persistentvolumeclaims: ['list', 'watch', 'get', 'create'],
    events: ['create', 'patch'],
  },
  explainer: () => import('./explain.ts'),
  load: async () => (await import('./controller.ts')).ephemeralVolume,
};
