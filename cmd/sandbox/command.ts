import { boolean, oneOf, readFlags, UsageError, type FlagTable } from '../../pkg/flags/flags.ts';
import type { Command } from '../command.ts';

const FLAGS = {
  once: { describe: 'Exit after the tour', parse: boolean, default: 'false' },
  storage: {
    describe: 'What holds the volumes: folder, or ext4 on loop devices, which needs root',
    parse: oneOf(['folder', 'ext4']),
    default: 'folder',
  },
} as const satisfies FlagTable;

export const sandbox: Command = {
  usage: 'sandbox',
  describe: 'Run a local cluster with the controllers and a CSI driver, and show the life of a volume',
  flags: { Sandbox: FLAGS },
  async run(args) {
    const flags = readFlags(FLAGS, args);
    if (flags.storage === 'ext4' && process.getuid?.() !== 0) throw new UsageError('--storage=ext4 needs root');
    return (await import('./sandbox.ts')).runSandbox(flags);
  },
};
