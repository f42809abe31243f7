import { MIGRATED_TYPES, type MigratedType } from '../../pkg/model/in-tree.ts';
import type { StringMap } from '../../pkg/model/wire.ts';
import { Obstacle, SECRET_USES, type ProvisionerClass, type SecretRef, type SecretUse } from './view.ts';

export const RESERVED = 'csi.storage.k8s.io/';
export const FS_TYPE = `${RESERVED}fstype`;

const secretKey = (use: SecretUse | '', part: 'name' | 'namespace'): string =>
  `${RESERVED}${use && `${use}-`}secret-${part}`;

const KNOWN_KEYS = new Set([
  FS_TYPE,
  ...[...SECRET_USES, '' as const].flatMap((use) => [secretKey(use, 'name'), secretKey(use, 'namespace')]),
]);

/** The spellings from before the reserved prefix. `Name` or `Namespace` follows. */
const OLD_KEYS: Partial<Record<SecretUse | '', string>> = {
  provisioner: 'csiProvisionerSecret',
  'controller-publish': 'csiControllerPublishSecret',
  'node-stage': 'csiNodeStageSecret',
  'node-publish': 'csiNodePublishSecret',
};

const LABEL = '[a-z0-9]([a-z0-9-]*[a-z0-9])?';
const VALID = {
  namespace: new RegExp(`^(?=.{1,63}$)${LABEL}$`),
  name: new RegExp(`^(?=.{1,253}$)${LABEL}(\\.${LABEL})*$`),
};

/** The in-tree type whose plugin has this name, if this driver has taken its place. */
export const typeOfPlugin = (plugin: string | undefined, driver: string): MigratedType | undefined =>
  (Object.keys(MIGRATED_TYPES) as MigratedType[]).find(
    (type) => MIGRATED_TYPES[type].plugin === plugin && MIGRATED_TYPES[type].driver === driver,
  );

export const isServedBy = (provisioner: string, driver: string): boolean =>
  provisioner === driver || typeOfPlugin(provisioner, driver) !== undefined;

export function driverParameters({ name, parameters }: ProvisionerClass): StringMap {
  const unknown = Object.keys(parameters).find((key) => key.startsWith(RESERVED) && !KNOWN_KEYS.has(key));
  if (unknown) throw new Obstacle(`StorageClass ${name} has the unknown parameter ${unknown}, under a reserved prefix`);
  return Object.fromEntries(Object.entries(parameters).filter(([key]) => !key.startsWith(RESERVED)));
}

export function fsTypeOf({ name, parameters }: ProvisionerClass): string {
  const keys = Object.keys(parameters).filter((key) => key === FS_TYPE || key.toLowerCase() === 'fstype');
  if (keys.length > 1) throw new Obstacle(`StorageClass ${name} has both ${keys.join(' and ')}`);
  return parameters[keys[0] ?? FS_TYPE] ?? '';
}

/** What a secret's template may name. */
export interface TemplateValues {
  readonly volume: string;
  readonly claim: { readonly namespace: string; readonly name: string };
  readonly annotations?: StringMap;
}

function fillIn(template: string, part: 'name' | 'namespace', { volume, claim, annotations = {} }: TemplateValues) {
  const filled = template.replace(/\$\{([^}]*)\}/g, (whole, token: string) => {
    if (token === 'pv.name') return volume;
    if (token === 'pvc.namespace') return claim.namespace;
    const annotation = /^pvc\.annotations\['(.*)'\]$/.exec(token)?.[1];
    // A tenant chooses the claim's name and annotations, and must not choose another's namespace through them.
    if (part === 'namespace' || (token !== 'pvc.name' && annotation === undefined))
      throw new Obstacle(`${whole} cannot stand in a secret's ${part}`);
    if (annotation === undefined) return claim.name;
    if (!Object.hasOwn(annotations, annotation))
      throw new Obstacle(`the claim lacks the annotation ${annotation}, which names a secret`);
    return annotations[annotation] ?? '';
  });
  if (VALID[part].test(filled)) return filled;
  throw new Obstacle(`${template} gives ${JSON.stringify(filled.slice(0, 300))}, which is not a valid secret ${part}`);
}

function templatesOf({ name: className, parameters }: ProvisionerClass, use: SecretUse | ''): SecretRef | undefined {
  const [name, namespace] = (['name', 'namespace'] as const).map((part) => {
    const old = OLD_KEYS[use] && `${OLD_KEYS[use]}N${part.slice(1)}`;
    const [key, second] = [secretKey(use, part), old ?? ''].filter((each) => Object.hasOwn(parameters, each));
    if (second) throw new Obstacle(`StorageClass ${className} has both ${key ?? ''} and ${second}`);
    return key && parameters[key];
  });
  if (name === undefined && namespace === undefined) return undefined;
  if (name && namespace) return { name, namespace };
  throw new Obstacle(
    `StorageClass ${className} needs both ${secretKey(use, 'name')} and ${secretKey(use, 'namespace')}`,
  );
}

export function secretRefOf(from: ProvisionerClass, use: SecretUse, values: TemplateValues): SecretRef | undefined {
  const templates = templatesOf(from, use) ?? templatesOf(from, '');
  if (!templates) return undefined;
  return { name: fillIn(templates.name, 'name', values), namespace: fillIn(templates.namespace, 'namespace', values) };
}
