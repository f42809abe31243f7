import { hasUpstream, UPSTREAM_NAMES, type Exclusive, type Replaced } from './names.ts';

/** The items of `--controllers` in a command line, which may be a shell's. A repeated flag adds to the list. */
export function controllersIn(commandLine: readonly string[]): string[] {
  const values = [...commandLine.join(' ').matchAll(/(?:^|[\s"'])--controllers[=\s]+(\S+)/g)];
  const items = values.flatMap(([, list = '']) => list.replace(/["'\\]/g, '').split(','));
  return values.length ? items.filter(Boolean) : ['*'];
}

const mentions = (item: string, name: Replaced): boolean =>
  [name, ...UPSTREAM_NAMES[name]].includes(item.replace(/^-/, '') as Replaced);

/** By kube-controller-manager's rule: the first mention decides, and failing that `*`. */
export function isEnabledBy(items: readonly string[], name: Exclusive): boolean {
  const first = items.find((item) => mentions(item, name));
  return first === undefined ? items.includes('*') : !first.startsWith('-');
}

/**
 * The flag that switches these controllers off in kube-controller-manager, and keeps its other items. People paste it
 * over the one that they have, so `names` must be all that the installation runs.
 */
export function upstreamFlag(names: readonly string[], items: readonly string[] = ['*']): string {
  const replaced = [...new Set(names)].filter(hasUpstream);
  const kept = items.filter((item) => !replaced.some((name) => mentions(item, name)));
  return `--controllers=${[...kept, ...replaced.map((name) => `-${UPSTREAM_NAMES[name][0]}`).sort()].join()}`;
}

/** A caution to print with a flag, if the present one could not be read. */
export const keepingOthers = (items: readonly string[] | undefined): string =>
  items ? '' : ', keeping any other items that the flag has';
