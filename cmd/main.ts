#!/usr/bin/env node
import { isMainThread } from 'node:worker_threads';
import { runInWorker } from './worker.ts';

const argv = process.argv.slice(2);
if (isMainThread && argv[0] === 'run') runInWorker(new URL(import.meta.url), argv);
else await (await import('./cli.ts')).main(argv);
