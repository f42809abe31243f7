import { accessSync, constants, mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import type { VolumeManagerOptions } from '../../controllers/volume-manager/controller.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { boolean, readFlags, text, UsageError, type Arguments, type FlagTable } from '../flags.ts';
import { CSI_FLAGS } from './sidecar-flags.ts';

function nodeName(given: string): string {
  if (given.length <= 253 && given.split('.').every((label) => /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(label)))
    return given;
  throw new Error(`expected the name of a Node, got ${JSON.stringify(given)}`);
}

export const NODE_FLAGS = {
  'node-name': { describe: 'The Node whose pods are served', parse: nodeName },
  'root-dir': { describe: "The folder for mounts and records, laid out as a kubelet's", parse: text },
  'enable-controller-attach-detach': {
    describe: 'Leave attaching to the attach-detach controller; if false, make the VolumeAttachments',
    parse: boolean,
    default: 'true',
  },
} as const satisfies FlagTable;

/** Undefined if the volume manager does not run. Makes the root folder. */
export function volumeManagerOptions(args: Arguments, runs: boolean): VolumeManagerOptions | undefined {
  const flags = readFlags({ ...NODE_FLAGS, timeout: CSI_FLAGS.timeout }, args);
  const { 'node-name': name, 'root-dir': folder } = flags;
  if (!runs) {
    const stray = Object.keys(NODE_FLAGS).find((flag) => args[flag] !== undefined);
    if (stray) throw new UsageError(`--${stray} is for controller volume-manager`);
    return undefined;
  }
  if (!name || !folder) throw new UsageError(`controller volume-manager needs --${name ? 'root-dir' : 'node-name'}`);
  try {
    mkdirSync(folder, { recursive: true, mode: 0o750 });
    accessSync(folder, constants.W_OK);
  } catch (cause) {
    throw new UsageError(`--root-dir: ${messageOf(cause)}`, { cause });
  }
  const managed = flags['enable-controller-attach-detach'];
  return { nodeName: name, root: resolve(folder), managed, timeoutMs: flags.timeout ?? 120_000 };
}
