import type { Registration } from '../../controllers/registration.ts';
import { API_ROWS, REGISTRY } from '../../controllers/registry.ts';
import { readFlags, UsageError, type Arguments, type FlagTable } from '../../pkg/flags/flags.ts';
import { withTwoWritersAlarm } from '../../pkg/kcm/two-writers.ts';

const namesOf = (rows: readonly Registration[]): string[] => [...new Set(rows.map(({ name }) => name))];
const needsDriver = (row: Registration) => row.needs !== 'api';
const NAMES = namesOf(REGISTRY.filter((row) => needsDriver(row) || !row.companion));
export const DEFAULT_CONTROLLERS = namesOf(API_ROWS.filter(({ byDefault }) => byDefault));

/** Each controller's own flags, by the heading under which `--help` lists them. A shared one is under the first. */
export const CONTROLLER_FLAGS: Record<string, FlagTable> = {};
for (const { name, flags = {} } of REGISTRY)
  for (const [flag, entry] of Object.entries(flags))
    if (!Object.values(CONTROLLER_FLAGS).some((table) => flag in table))
      CONTROLLER_FLAGS[name] = { ...CONTROLLER_FLAGS[name], [flag]: entry };

export const isOnlySidecar = (name: string): boolean =>
  REGISTRY.every((row) => row.name !== name || row.needs === 'driver');

function resolveName(given: string): string {
  const name = API_ROWS.find(({ twin }) => twin?.includes(given))?.name ?? given;
  if (!NAMES.includes(name))
    throw new Error(`unknown controller ${JSON.stringify(given)}; choose from ${NAMES.join(', ')}`);
  return name;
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

/** The registry's row for each name, and the companions that their flags switch on. */
function rowsFor(names: readonly string[], args: Arguments): Registration[] {
  const hasDriver = args['csi-address'] !== undefined;
  const named = names.map((name) => {
    const rows = REGISTRY.filter((row) => row.name === name && (hasDriver || !needsDriver(row)));
    const row = rows.find(needsDriver) ?? rows[0];
    if (!row) throw new UsageError(`controller ${name} needs --csi-address`);
    return row;
  });
  if (hasDriver && !named.some(needsDriver))
    throw new UsageError(`--csi-address is for the controllers ${namesOf(REGISTRY.filter(needsDriver)).join(', ')}`);
  const companions = API_ROWS.filter(
    ({ companion, flags = {} }) =>
      companion && names.includes(companion.host) && readFlags(flags, args)[companion.flag],
  );
  return [...named, ...companions];
}

/** Loads the code of these controllers and no other. A bad flag is refused even if its controller does not run. */
export async function loadControllers(names: readonly string[], args: Arguments) {
  const rows = rowsFor(names, args);
  for (const { name, needs, flags = {} } of REGISTRY.filter((row) => !rows.includes(row))) {
    readFlags(flags, args);
    // Someone who names a node expects this process to serve it.
    const stray = needs === 'node' && Object.keys(flags).find((flag) => args[flag] !== undefined);
    if (stray) throw new UsageError(`--${stray} is for controller ${name}`);
  }
  const core = await Promise.all(rows.filter((row) => row.needs === 'api').map((row) => row.load(args)));
  return {
    core: core.map(withTwoWritersAlarm),
    sidecars: await Promise.all(rows.filter((row) => row.needs === 'driver').map((row) => row.load(args))),
    node: await rows.find((row) => row.needs === 'node')?.load(args),
    driverNeeds: rows.filter(needsDriver).map(({ capabilities }) => capabilities),
  };
}
