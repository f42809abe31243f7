import { KEEP_DELETED_FOR, KEPT, KEPT_SINCE, KEPT_UNTIL, PRODUCT } from './names.ts';
import type { Volume } from './volume.ts';
import { isJsonObject, parseJson, type StringMap } from './wire.ts';

/**
 * What the binder stores on a volume to keep it after its claim's deletion: these annotations. Where admission refuses
 * them they go into status.message, because a record that lived only in memory would cost the data at the next restart.
 * The chart's keep-deleted.yaml reads both forms.
 */
export const KEPT_RECORD_KEYS = [KEEP_DELETED_FOR, KEPT, KEPT_SINCE, KEPT_UNTIL];

const PREFIX = `${PRODUCT}: `;

export const asStatusMessage = (record: StringMap): string => `${PREFIX}${JSON.stringify(record)}`;

export const hasRecordInStatus = ({ message }: Volume): boolean => message.startsWith(PREFIX);

export function keptRecordOf(volume: Volume): StringMap {
  if (!hasRecordInStatus(volume)) return volume.annotations;
  const parsed = parseJson(volume.message.slice(PREFIX.length));
  const entries = Object.entries(isJsonObject(parsed) ? parsed : {});
  return Object.fromEntries(entries.filter((entry): entry is [string, string] => typeof entry[1] === 'string'));
}

/** Whether a wait is stored, which may be over, or be that of an earlier claim. */
export const hasStoredWait = (volume: Volume): boolean => KEPT in keptRecordOf(volume);

export const isSameRecord = (a: StringMap, b: StringMap): boolean => KEPT_RECORD_KEYS.every((key) => a[key] === b[key]);
