import { selectControllers } from '../run/selection.ts';

/** The controllers that must never run twice, with their names in kube-controller-manager. */
const EXCLUSIVE = {
  'attach-detach': 'persistentvolume-attach-detach-controller',
  'pv-binder': 'persistentvolume-binder-controller',
  expand: 'persistentvolume-expander-controller',
};

export type Exclusive = keyof typeof EXCLUSIVE;
export const EXCLUSIVE_CONTROLLERS = Object.keys(EXCLUSIVE) as Exclusive[];
export const isExclusive = (name: string): name is Exclusive => Object.hasOwn(EXCLUSIVE, name);

/** The items of `--controllers` in a command line, which may be a shell's. A repeated flag adds to the list. */
export function controllersIn(commandLine: readonly string[]): string[] {
  const values = [...commandLine.join(' ').matchAll(/(?:^|[\s"'])--controllers[=\s]+(\S+)/g)];
  const items = values.flatMap(([, list = '']) => list.replace(/["'\\]/g, '').split(','));
  return values.length ? items.filter(Boolean) : ['*'];
}

function mentions(item: string, name: string): boolean {
  try {
    return item !== '*' && selectControllers(item.replace(/^-/, '')).join() === name;
  } catch {
    // One of kube-controller-manager's many other controllers.
    return false;
  }
}

/** By kube-controller-manager's rule: the first mention decides, and failing that `*`. */
export function isEnabledBy(items: readonly string[], name: Exclusive): boolean {
  const first = items.find((item) => mentions(item, name));
  return first === undefined ? items.includes('*') : !first.startsWith('-');
}

/** The flag that switches these controllers off in kube-controller-manager, and keeps its other items. */
export function upstreamFlag(names: readonly string[], items: readonly string[] = ['*']): string {
  const kept = items.filter((item) => !names.some((name) => mentions(item, name)));
  return `--controllers=${[...kept, ...names.filter(isExclusive).map((name) => `-${EXCLUSIVE[name]}`)].join()}`;
}
