import { CsiError } from '../../csi/errors.ts';
import type { Method, ReplyOf, RequestOf } from '../../model/csi-messages.ts';
import type { Backend, Storage, StoredVolume } from './backend.ts';

/** What the driver can be told to lack. */
export const FEATURES = [
  'controller',
  'attach',
  'readonly',
  'list',
  'controller-expand',
  'online-expand',
  'modify',
  'stage',
  'node-expand',
  'stats',
  'mount-group',
  'multi-writer',
  'clone',
  'snapshot',
  'capacity',
] as const;
export type Feature = (typeof FEATURES)[number];

export interface Instance {
  readonly backend: Backend;
  readonly name: string;
  readonly nodeId: string;
  /** For the volumes that CreateVolume makes. */
  readonly storage: Storage;
  readonly maxBytes: number;
  /** Each volume is made in the first topology that its request prefers. */
  readonly topology: boolean;
  readonly has: (feature: Feature) => boolean;
}

/** Records a call that breaks the order of the CSI specification, and returns the error with which to refuse it. */
export type ReportBreach = (rule: string, message: string) => CsiError;

export type Handlers<Methods extends Method> = {
  [M in Methods]: (request: RequestOf<M>, breach: ReportBreach) => ReplyOf<M> | Promise<ReplyOf<M>>;
};

export function existing(backend: Backend, volumeId: string): StoredVolume {
  const volume = backend.volume(volumeId);
  if (!volume) throw new CsiError('NotFound', `there is no volume ${volumeId}`);
  return volume;
}

export function sizeWithin(maxBytes: number, range: { requiredBytes?: string } | undefined): number {
  const bytes = Number(range?.requiredBytes ?? 0);
  if (bytes <= 0) throw new CsiError('InvalidArgument', 'the size is missing');
  if (bytes > maxBytes) throw new CsiError('OutOfRange', `${bytes} bytes is more than the limit of ${maxBytes}`);
  return bytes;
}

/** The reply to a GetCapabilities call: each type whose feature the instance has. */
export function advertise<Type extends string>(
  { has }: Instance,
  table: Partial<Record<Type, Feature>>,
): { capabilities: { rpc: { type: Type } }[] } {
  const types = (Object.entries(table) as [Type, Feature][]).filter(([, feature]) => has(feature));
  return { capabilities: types.map(([type]) => ({ rpc: { type } })) };
}

export const publishContextOf = (volumeId: string, nodeId: string): Record<string, string> => ({
  attachment: `${volumeId}@${nodeId}`,
});
