#!/usr/bin/env node
import { keepHeapSmall } from './heap.ts';

const argv = process.argv.slice(2);
if (argv.includes('run')) keepHeapSmall();
const { main } = await import('./cli.ts');
await main(argv);
