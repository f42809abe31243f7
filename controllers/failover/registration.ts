import { detachSettings, FAILOVER_FLAGS } from '../../pkg/flags/detach.ts';
import type { Registration } from '../registration.ts';

export const failover: Registration = {
  name: 'failover',
  summary: 'Moves pods off dead nodes, once their storage is cut off',
  needs: 'api',
  // attach-detach makes the detach that failover asks for, so the two must have the same settings.
  companion: { host: 'attach-detach', flag: 'enable-failover' },
  flags: FAILOVER_FLAGS,
  // Besides those of its host.
  rights: { pods: ['get', 'delete'], 'pods/status': ['patch'] },
  roles: {
    'node-leases': { namespace: 'kube-node-lease', rights: { 'leases.coordination.k8s.io': ['get', 'list', 'watch'] } },
  },
  explainer: () => import('./explain.ts'),
  load: async (args) => (await import('./controller.ts')).failover(detachSettings(args)),
};
