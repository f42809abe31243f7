#!/usr/bin/env node
import { main } from './cli.ts';
import { tuneEngine } from './engine.ts';

const argv = process.argv.slice(2);
if (argv.includes('run')) tuneEngine();
await main(argv);
