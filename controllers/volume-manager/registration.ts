import { accessSync, constants, mkdirSync } from 'node:fs';
import { resolve } from 'node:path';
import { CALL_FLAGS } from '../../pkg/flags/csi-calls.ts';
import { boolean, readFlags, text, UsageError, type FlagTable } from '../../pkg/flags/flags.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import type { Registration } from '../registration.ts';

function nodeName(given: string): string {
  if (given.length <= 253 && given.split('.').every((label) => /^[a-z0-9]([a-z0-9-]*[a-z0-9])?$/.test(label)))
    return given;
  throw new Error(`expected the name of a Node, got ${JSON.stringify(given)}`);
}

const FLAGS = {
  'node-name': { describe: 'The Node whose pods are served', parse: nodeName },
  'root-dir': { describe: "The folder for mounts and records, laid out as a kubelet's", parse: text },
  'enable-controller-attach-detach': {
    describe: 'Leave attaching to the attach-detach controller; if false, make the VolumeAttachments',
    parse: boolean,
    default: 'true',
  },
} as const satisfies FlagTable;

export const volumeManager: Registration = {
  name: 'volume-manager',
  summary: '[Mounts volumes on a node that has no kubelet](guides/volume-manager.md)',
  needs: 'node',
  capabilities: { node: 'STAGE_UNSTAGE_VOLUME' },
  flags: FLAGS,
  explainer: () => import('./explain.ts'),
  async load(args) {
    const flags = readFlags({ ...FLAGS, ...CALL_FLAGS }, args);
    const { 'node-name': name, 'root-dir': folder, 'enable-controller-attach-detach': managed } = flags;
    if (!name || !folder) throw new UsageError(`controller volume-manager needs --${name ? 'root-dir' : 'node-name'}`);
    try {
      mkdirSync(folder, { recursive: true, mode: 0o750 });
      accessSync(folder, constants.W_OK);
    } catch (cause) {
      throw new UsageError(`--root-dir: ${messageOf(cause)}`, { cause });
    }
    const { nodeAgent } = await import('./controller.ts');
    return nodeAgent({ nodeName: name, root: resolve(folder), managed, timeoutMs: flags.timeout ?? 120_000 });
  },
};
