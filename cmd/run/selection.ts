import { UsageError } from '../flags.ts';

/** Each controller, with the names that kube-controller-manager has for it. */
const UPSTREAM_NAMES = {
  'attach-detach': ['persistentvolume-attach-detach-controller', 'attachdetach'],
  'pv-binder': ['persistentvolume-binder-controller', 'persistentvolume-binder'],
  expand: ['persistentvolume-expander-controller', 'persistentvolume-expander'],
  'pvc-protection': ['persistentvolumeclaim-protection-controller'],
  'pv-protection': ['persistentvolume-protection-controller'],
  'vac-protection': ['volumeattributesclass-protection-controller'],
  'ephemeral-volume': ['ephemeral-volume-controller'],
  'csi-attacher': [],
  'volume-manager': [],
} satisfies Record<string, string[]>;

export type ControllerName = keyof typeof UPSTREAM_NAMES;

const NAMES = Object.keys(UPSTREAM_NAMES) as ControllerName[];
export const DEFAULT_CONTROLLERS: readonly ControllerName[] = ['attach-detach', 'pv-binder', 'expand'];

function resolveName(given: string): ControllerName {
  const found = NAMES.find((name) => name === given || UPSTREAM_NAMES[name].some((other) => other === given));
  if (!found) throw new Error(`unknown controller ${JSON.stringify(given)}; choose from ${NAMES.join(', ')}`);
  return found;
}

/** As in kube-controller-manager: the first mention of a controller decides, and `*` covers the default ones that have none. */
export function selectControllers(list: string): ControllerName[] {
  const items = list
    .split(',')
    .map((item) => item.trim())
    .filter(Boolean);
  const mentions = items
    .filter((item) => item !== '*')
    .map((item) => ({ name: resolveName(item.replace(/^-/, '')), on: !item.startsWith('-') }));
  const chosen = NAMES.filter(
    (name) =>
      mentions.find((mention) => mention.name === name)?.on ??
      (items.includes('*') && DEFAULT_CONTROLLERS.includes(name)),
  );
  if (chosen.length === 0)
    throw new Error(`${JSON.stringify(list)} selects no controller; to leave one out, write *,-name`);
  return chosen;
}

/** Sorts controllers by whether they talk to a CSI driver, which `expand` does only if there is one. */
export function splitByDriver(names: readonly ControllerName[], hasDriver: boolean) {
  const sidecars = names.filter((name) => name === 'csi-attacher' || (hasDriver && name === 'expand'));
  const needy = sidecars[0] ?? names.find((name) => name === 'volume-manager');
  if (needy && !hasDriver) throw new UsageError(`controller ${needy} needs --csi-address`);
  if (!needy && hasDriver)
    throw new UsageError('--csi-address is for the controllers expand, csi-attacher and volume-manager');
  const builtIn = names
    .filter((name) => name !== 'csi-attacher' && name !== 'volume-manager')
    .filter((name) => !sidecars.includes(name));
  return { builtIn, sidecars };
}
