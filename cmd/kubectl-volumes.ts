#!/usr/bin/env node
import { main, PLUGIN } from './cli.ts';

await main(process.argv.slice(2), PLUGIN);
