import { GATES } from '../../pkg/flags/feature-gates.ts';
import { readFlags } from '../../pkg/flags/flags.ts';
import { UPSTREAM_NAMES } from '../../pkg/kcm/names.ts';
import type { Registration } from '../registration.ts';

export const pvcProtection: Registration = {
  name: 'pvc-protection',
  summary: 'Keeps a deleted claim until no pod uses it',
  needs: 'api',
  twin: UPSTREAM_NAMES['pvc-protection'],
  rights: {
    persistentvolumeclaims: ['list', 'watch', 'get', 'patch'],
    'persistentvolumeclaims/status': ['patch'],
    pods: ['list', 'watch'],
    events: ['create', 'patch'],
  },
  explainer: async () => ({ explainer: { claim: (await import('./explain.ts')).claimDeletionFindings } }),
  async load(args) {
    const addsUnused = readFlags(GATES, args)['feature-gates'].set.PersistentVolumeClaimUnusedSinceTime;
    return (await import('./controller.ts')).pvcProtection({ addsUnused });
  },
};

export const pvProtection: Registration = {
  name: 'pv-protection',
  summary: 'Keeps a deleted volume until it is no longer bound',
  needs: 'api',
  twin: UPSTREAM_NAMES['pv-protection'],
  rights: {
    persistentvolumes: ['list', 'watch', 'get', 'patch'],
    events: ['create', 'patch'],
  },
  explainer: async () => ({ explainer: { volume: (await import('./explain.ts')).volumeDeletionFindings } }),
  load: async () => (await import('./controller.ts')).pvProtection,
};

export const vacProtection: Registration = {
  name: 'vac-protection',
  summary: 'Keeps a deleted VolumeAttributesClass until nothing names it',
  needs: 'api',
  twin: UPSTREAM_NAMES['vac-protection'],
  rights: {
    'volumeattributesclasses.storage.k8s.io': ['list', 'watch', 'get', 'patch'],
    persistentvolumes: ['list', 'watch'],
    persistentvolumeclaims: ['list', 'watch'],
    events: ['create', 'patch'],
  },

  load: async () => (await import('./controller.ts')).vacProtection,
};
