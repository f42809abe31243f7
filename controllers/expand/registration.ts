import { UPSTREAM_NAMES } from '../../pkg/kcm/names.ts';
import type { Registration } from '../registration.ts';

export const expand: Registration = {
  name: 'expand',
  summary: "Hands a claim that asks for more space to its driver's resizer",
  needs: 'api',
  twin: UPSTREAM_NAMES['expand'],
  byDefault: true,
  rights: {
    persistentvolumeclaims: ['list', 'watch', 'get'],
    'persistentvolumeclaims/status': ['patch'],
    persistentvolumes: ['list', 'watch'],
    events: ['create', 'patch'],
  },
  explainer: () => import('./explain.ts'),
  load: async () => (await import('./controller.ts')).expandHandOff,
};
