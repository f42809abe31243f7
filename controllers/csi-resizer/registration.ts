import { callOptions } from '../../pkg/flags/csi-calls.ts';
import { GATES } from '../../pkg/flags/feature-gates.ts';
import { boolean, readFlags, wholeNumber, type FlagTable } from '../../pkg/flags/flags.ts';
import type { Registration } from '../registration.ts';

const FLAGS = {
  workers: { describe: 'Claims that are resized at once', parse: wholeNumber(1), default: '10' },
  'handle-volume-inuse-error': {
    describe: 'When a driver refuses to grow a volume in use, wait for its pods to go',
    parse: boolean,
    default: 'true',
  },
  'extra-modify-metadata': {
    describe: 'Add the names of the claim and the volume to the parameters of a modification',
    parse: boolean,
    default: 'false',
  },
} as const satisfies FlagTable;

export const csiResizer: Registration = {
  name: 'expand',
  summary: 'Replaces the [external-resizer sidecar](guides/csi.md)',
  needs: 'driver',
  capabilities: { controller: 'EXPAND_VOLUME', node: 'EXPAND_VOLUME' },
  flags: FLAGS,
  explainer: () => import('./explain.ts'),
  async load(args) {
    const flags = readFlags({ ...FLAGS, ...GATES }, args);
    const options = {
      ...callOptions(args, { timeoutMs: 10_000, maxPauseMs: 300_000 }),
      workers: flags.workers,
      handleInUse: flags['handle-volume-inuse-error'],
      extraModifyMetadata: flags['extra-modify-metadata'],
      ignoresAttributesClasses: flags['feature-gates'].set.VolumeAttributesClass === false,
    };
    const { csiResizer } = await import('./controller.ts');
    return (driver) => csiResizer(driver, options);
  },
};
