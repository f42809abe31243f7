import { setFlagsFromString } from 'node:v8';

/**
 * V8's defaults trade memory for speed: the young generation grows to 48 MiB, and the old one to four times its live
 * size. The controllers keep a stable cache and drop everything else at once, so neither buys them anything.
 * These two settings are read at each collection, and so work without a command-line flag. Call it before loading more code.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--semi-space-growth-factor=1');
  setFlagsFromString('--heap-growing-percent=25');
}
