import { isExclusive, UPSTREAM_NAMES, type Exclusive } from './names.ts';

/** The items of `--controllers` in a command line, which may be a shell's. A repeated flag adds to the list. */
export function controllersIn(commandLine: readonly string[]): string[] {
  const values = [...commandLine.join(' ').matchAll(/(?:^|[\s"'])--controllers[=\s]+(\S+)/g)];
  const items = values.flatMap(([, list = '']) => list.replace(/["'\\]/g, '').split(','));
  return values.length ? items.filter(Boolean) : ['*'];
}

const mentions = (item: string, name: Exclusive): boolean =>
  [name, ...UPSTREAM_NAMES[name]].includes(item.replace(/^-/, '') as Exclusive);

/** By kube-controller-manager's rule: the first mention decides, and failing that `*`. */
export function isEnabledBy(items: readonly string[], name: Exclusive): boolean {
  const first = items.find((item) => mentions(item, name));
  return first === undefined ? items.includes('*') : !first.startsWith('-');
}

/** The flag that switches these controllers off in kube-controller-manager, and keeps its other items. */
export function upstreamFlag(names: readonly string[], items: readonly string[] = ['*']): string {
  const exclusive = names.filter(isExclusive);
  const kept = items.filter((item) => !exclusive.some((name) => mentions(item, name)));
  return `--controllers=${[...kept, ...exclusive.map((name) => `-${UPSTREAM_NAMES[name][0]}`)].join()}`;
}
