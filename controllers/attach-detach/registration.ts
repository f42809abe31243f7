import { DETACH_FLAGS, detachSettings } from '../../pkg/flags/detach.ts';
import { UPSTREAM_NAMES } from '../../pkg/kcm/names.ts';
import type { Registration } from '../registration.ts';

export const attachDetach: Registration = {
  name: 'attach-detach',
  summary: 'Attaches volumes to the nodes of their pods, and detaches them',
  needs: 'api',
  twin: UPSTREAM_NAMES['attach-detach'],
  byDefault: true,
  flags: DETACH_FLAGS,
  rights: {
    pods: ['list', 'watch'],
    persistentvolumeclaims: ['list', 'watch'],
    persistentvolumes: ['list', 'watch', 'get', 'patch'],
    nodes: ['list', 'watch', 'get'],
    'nodes/status': ['patch'],
    'volumeattachments.storage.k8s.io': ['list', 'watch', 'get', 'create', 'patch', 'delete'],
    'csidrivers.storage.k8s.io': ['list', 'watch'],
    'storageclasses.storage.k8s.io': ['list', 'watch', 'get'],
    events: ['create', 'patch'],
  },
  values: {
    forceDetachTimeout: {
      describe:
        'How long an unwanted volume stays on a NotReady node that may have it mounted, or `never`. A duration applies to every driver, even one whose detach leaves the node writing. If empty, it is 6m for the drivers whose detach is known to cut the node off, and the other volumes wait until the node is fenced; see docs/safety.md.',
      default: '',
      schema: { type: 'string', pattern: '^(|never|([0-9]+(\\.[0-9]+)?(ms|s|m|h))+)$' },
      flag: 'force-detach-timeout',
      except: { never: '--disable-force-detach-on-timeout' },
    },
    unhealthyNodeThreshold: {
      describe: 'Passed as --unhealthy-node-threshold if set: a share of the nodes such as 0.55, or `off`.',
      default: '',
      schema: {
        anyOf: [
          { type: 'number', exclusiveMinimum: 0, maximum: 1 },
          { type: 'string', pattern: '^(|off|0?\\.[0-9]+|1(\\.0+)?)$' },
          { const: false },
        ],
      },
      flag: 'unhealthy-node-threshold',
      // YAML reads a bare `off` as false.
      except: { false: '--unhealthy-node-threshold=off' },
    },
  },
  publishes: ['forceDetachAfterMs', 'failsOver', 'brakeThreshold'],
  explainer: () => import('./explainer.ts'),
  load: async (args) => (await import('./controller.ts')).attachDetach(detachSettings(args)),
};
