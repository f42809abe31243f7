import { REGISTRY, type Registration } from '../../controllers/registry.ts';
import { UsageError } from '../flags.ts';

const namesOf = (rows: readonly Registration[]): string[] => [...new Set(rows.map(({ name }) => name))];
const NAMES = namesOf(REGISTRY);
export const DEFAULT_CONTROLLERS = namesOf(REGISTRY.filter(({ byDefault }) => byDefault));

function resolveName(given: string): string {
  const found = REGISTRY.find(({ name, upstream }) => name === given || upstream?.includes(given));
  if (!found) throw new Error(`unknown controller ${JSON.stringify(given)}; choose from ${NAMES.join(', ')}`);
  return found.name;
}

/** As in kube-controller-manager: the first mention of a controller decides, and `*` covers the default ones that have none. */
export function selectControllers(list: string): string[] {
  const items = list
    .split(',')
    .map((item) => item.trim())
    .filter(Boolean);
  const mentions = items
    .filter((item) => item !== '*')
    .map((item) => ({ name: resolveName(item.replace(/^-/, '')), on: !item.startsWith('-') }));
  const chosen = NAMES.filter((name) => {
    const mention = mentions.find((each) => each.name === name);
    return mention ? mention.on : items.includes('*') && DEFAULT_CONTROLLERS.includes(name);
  });
  if (chosen.length === 0)
    throw new Error(`${JSON.stringify(list)} selects no controller; to leave one out, write *,-name`);
  return chosen;
}

/** The registry's row for each name. */
export function registrationsOf(names: readonly string[], hasDriver: boolean): Registration[] {
  const needsDriver = ({ needs }: Registration): boolean => needs !== 'api';
  const chosen = names.map((name) => {
    const rows = REGISTRY.filter((row) => row.name === name && (hasDriver || !needsDriver(row)));
    const row = rows.find(needsDriver) ?? rows[0];
    if (!row) throw new UsageError(`controller ${name} needs --csi-address`);
    return row;
  });
  if (hasDriver && !chosen.some(needsDriver))
    throw new UsageError(`--csi-address is for the controllers ${namesOf(REGISTRY.filter(needsDriver)).join(', ')}`);
  return chosen;
}
