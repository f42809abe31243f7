import { boolean, readFlags, wholeNumber, type FlagTable } from '../../pkg/flags/flags.ts';
import { UPSTREAM_NAMES } from '../../pkg/kcm/names.ts';
import type { Registration } from '../registration.ts';
import { readRecyclerTemplate } from './recycler-template.ts';

const FLAGS = {
  'enable-dynamic-provisioning': {
    describe: "Hand claims that match no volume to their class's provisioner",
    parse: boolean,
    default: 'true',
  },
  'pv-recycler-pod-template-filepath-nfs': {
    describe: 'A pod manifest for recycling NFS volumes',
    more: 'Its first volume is replaced by the one to scrub. Without this flag, a built-in pod is used',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-pod-template-filepath-hostpath': {
    describe: 'A pod manifest for recycling hostPath volumes',
    parse: readRecyclerTemplate,
  },
  'pv-recycler-minimum-timeout-nfs': {
    describe: 'The least seconds that an NFS recycler may take',
    parse: wholeNumber(1),
    default: '300',
  },
  'pv-recycler-increment-timeout-nfs': {
    describe: 'Seconds allowed for each Gi of an NFS volume, if that is more',
    parse: wholeNumber(0),
    default: '30',
  },
  'pv-recycler-minimum-timeout-hostpath': {
    describe: 'The least seconds that a hostPath recycler may take',
    parse: wholeNumber(1),
    default: '60',
  },
  'pv-recycler-timeout-increment-hostpath': {
    describe: 'Seconds allowed for each Gi of a hostPath volume, if that is more',
    parse: wholeNumber(0),
    default: '30',
  },
} as const satisfies FlagTable;

export const pvBinder: Registration = {
  name: 'pv-binder',
  summary: 'Binds claims to volumes, and releases and recycles volumes',
  needs: 'api',
  twin: UPSTREAM_NAMES['pv-binder'],
  byDefault: true,
  flags: FLAGS,
  rights: {
    persistentvolumes: ['list', 'watch', 'get', 'patch'],
    'persistentvolumes/status': ['patch'],
    persistentvolumeclaims: ['list', 'watch', 'get', 'patch'],
    'persistentvolumeclaims/status': ['patch'],
    'storageclasses.storage.k8s.io': ['list', 'watch'],
    pods: ['list', 'watch'],
    events: ['create', 'patch'],
  },
  roles: { recycler: { namespacesFrom: 'recyclerNamespaces', rights: { pods: ['get', 'create', 'delete'] } } },
  values: {
    recyclerNamespaces: {
      describe:
        'Where the binder may create and delete the pods that scrub volumes with the Recycle policy: `default`, unless a recycler template says otherwise. Creating pods is a strong right, so make this [] if no volume uses Recycle.',
      default: ['default'],
      schema: {
        type: 'array',
        items: { type: 'string', pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$' },
        uniqueItems: true,
      },
    },
  },
  publishes: ['dynamicProvisioning'],
  explainer: () => import('./explainer.ts'),
  async load(args) {
    const flags = readFlags(FLAGS, args);
    const nfs = {
      template: flags['pv-recycler-pod-template-filepath-nfs'],
      minimumSeconds: flags['pv-recycler-minimum-timeout-nfs'],
      secondsPerGi: flags['pv-recycler-increment-timeout-nfs'],
    };
    const hostPath = {
      template: flags['pv-recycler-pod-template-filepath-hostpath'],
      minimumSeconds: flags['pv-recycler-minimum-timeout-hostpath'],
      secondsPerGi: flags['pv-recycler-timeout-increment-hostpath'],
    };
    const { pvBinder } = await import('./controller.ts');
    return pvBinder({ dynamicProvisioning: flags['enable-dynamic-provisioning'], recyclers: { nfs, hostPath } });
  },
};
