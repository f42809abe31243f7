import { callOptions } from '../../pkg/flags/csi-calls.ts';
import { positiveDuration, readFlags, text, wholeNumber, type FlagTable } from '../../pkg/flags/flags.ts';
import type { Registration } from '../registration.ts';

const FLAGS = {
  'worker-threads': {
    describe:
      'Attaches at once, and as many detaches; a node that has none in progress may always start one. csi-provisioner takes it too, and uses 100 without it',
    parse: wholeNumber(1),
    default: '10',
  },
  'default-fstype': { describe: 'The file system to publish a volume with if it names none', parse: text, default: '' },
  'reconcile-sync': {
    describe: 'How often attachments are checked against ListVolumes',
    parse: positiveDuration,
    default: '1m',
  },
  'max-entries': { describe: 'Volumes in a page of ListVolumes; 0 for all', parse: wholeNumber(0), default: '0' },
} as const satisfies FlagTable;

export const csiAttacher: Registration = {
  name: 'csi-attacher',
  summary: 'Replaces the [external-attacher sidecar](guides/csi.md)',
  needs: 'driver',
  capabilities: { controller: 'PUBLISH_UNPUBLISH_VOLUME' },
  flags: FLAGS,
  explainer: () => import('./explain.ts'),
  async load(args) {
    const flags = readFlags(FLAGS, args);
    const options = {
      ...callOptions(args, { timeoutMs: 15_000, maxPauseMs: 30_000 }),
      workers: flags['worker-threads'],
      defaultFsType: flags['default-fstype'],
      listEveryMs: flags['reconcile-sync'],
      maxEntries: Math.min(flags['max-entries'], 2 ** 31 - 1),
    };
    const { csiAttacher } = await import('./controller.ts');
    return (driver) => csiAttacher(driver, options);
  },
};
