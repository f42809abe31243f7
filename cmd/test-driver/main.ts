#!/usr/bin/env node
import { resolve } from 'node:path';
import { parseArgs } from 'node:util';
import { messageOf, printable } from '../../pkg/model/error-text.ts';
import { parseQuantity, toBytes } from '../../pkg/model/quantity.ts';
import { Backend, STORAGES } from '../../pkg/sandbox/csi-driver/backend.ts';
import { releaseAll } from '../../pkg/sandbox/csi-driver/media.ts';
import { startTestDriver } from '../../pkg/sandbox/csi-driver/server.ts';
import { FEATURES } from '../../pkg/sandbox/csi-driver/service.ts';
import { aborted } from '../../pkg/time/waiting.ts';
import { oneOf } from '../../pkg/flags/flags.ts';
import { stopSignal } from '../signals.ts';

const USAGE = `A CSI driver for the sandbox and tests. Each command takes --folder=DIR, which holds the volumes.
  serve --socket=PATH [--name=N] [--node-id=ID] [--registration-folder=DIR] [--max-size=1Ti] [--storage=ext4|folder]
        [--without=${FEATURES.join()}]
  create ID [--size=1Gi] [--block] [--storage=ext4|folder]
  release     undo its mounts and free its loop devices
`;

async function main(): Promise<number> {
  const text = { type: 'string' } as const;
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      folder: text,
      socket: text,
      name: text,
      'node-id': text,
      'registration-folder': text,
      without: text,
      'max-size': { ...text, default: '1Ti' },
      size: { ...text, default: '1Gi' },
      storage: { ...text, default: process.getuid?.() === 0 ? 'ext4' : 'folder' },
      block: { type: 'boolean' },
      help: { type: 'boolean' },
    },
  });
  const [command, id] = positionals;
  const stray = positionals[command === 'create' ? 2 : 1];
  if (stray !== undefined) {
    process.stderr.write(`test-driver: unexpected argument ${printable(stray)}\n`);
    return 2;
  }
  const folder = values.folder && resolve(values.folder);
  const storage = oneOf(STORAGES)(values.storage);
  const bytesOf = (size: string): number => Number(toBytes(parseQuantity(size)));
  if (folder && command === 'serve' && values.socket) {
    const stopping = stopSignal();
    const driver = await startTestDriver({
      folder,
      storage,
      socket: resolve(values.socket),
      name: values.name,
      nodeId: values['node-id'],
      registrationFolder: values['registration-folder'],
      maxBytes: bytesOf(values['max-size']),
      without: values.without?.split(',').map(oneOf(FEATURES)),
    });
    process.stdout.write(`serving ${values.socket}\n`);
    await aborted(stopping);
    await driver.stop();
  } else if (folder && command === 'create' && id) {
    new Backend(folder).create(id, { bytes: bytesOf(values.size), block: values.block, storage });
  } else if (folder && command === 'release') {
    await releaseAll(new Backend(folder));
  } else {
    process[values.help ? 'stdout' : 'stderr'].write(USAGE);
    return values.help ? 0 : 2;
  }
  return 0;
}

process.exit(
  await main().catch((error: unknown) => {
    process.stderr.write(`test-driver: ${printable(messageOf(error))}\n`);
    return 1;
  }),
);
