import { PRODUCT } from '../model/names.ts';
import { isJsonObject, parseJson, type StringMap, type WireLease } from '../model/wire.ts';

/** On a Lease that is held under a host name, `<identity> <renewTime>`: which process there made the last renewal. */
const RENEWED_BY = 'volume-controllers/renewed-by';
/** On a released Lease, the `renewTime` of the release, and the `versions` that the next leader's watches must reach. */
const HANDOVER = 'volume-controllers/handover';

const hostOf = (identity: string): string => identity.replace(/_[^_]*$/, '');

/** The holder's whole identity. The annotation counts only for the renewal that wrote it, and not for another program's. */
export function holderOf({ metadata, spec }: WireLease): string {
  const holder = spec?.holderIdentity ?? '';
  const [identity = '', renewTime] = metadata?.annotations?.[RENEWED_BY]?.split(' ') ?? [];
  return holder && hostOf(identity) === holder && renewTime === String(spec?.renewTime) ? identity : holder;
}

export const annotated = ({ metadata, spec }: WireLease, added: StringMap): WireLease => ({
  metadata: { ...metadata, annotations: { ...metadata?.annotations, ...added } },
  spec,
});

/** The same Lease without our annotations, or those whose names begin with `prefix`. */
export function unannotated({ metadata, spec }: WireLease, prefix = `${PRODUCT}/`): WireLease {
  const others = Object.entries(metadata?.annotations ?? {}).filter(([name]) => !name.startsWith(prefix));
  return { metadata: { ...metadata, annotations: Object.fromEntries(others) }, spec };
}

/** For a controller that `holdsLeaseAsHost`. */
export function underHostName(lease: WireLease): WireLease {
  const { holderIdentity: identity, renewTime } = lease.spec ?? {};
  if (!identity) return lease;
  const { metadata, spec } = annotated(lease, { [RENEWED_BY]: `${identity} ${String(renewTime)}` });
  return { metadata, spec: { ...spec, holderIdentity: hostOf(identity) } };
}

/** The same Lease with these versions in place of any that it had. */
export function withHandover(lease: WireLease, versions: StringMap | undefined): WireLease {
  if (!versions) return unannotated(lease, HANDOVER);
  return annotated(lease, { [HANDOVER]: JSON.stringify({ renewTime: lease.spec?.renewTime, versions }) });
}

/** Ignored if the Lease was renewed since: another program leaves the annotation in place, and makes writes of its own. */
export function handedOver({ metadata, spec }: WireLease): StringMap | undefined {
  const stored = parseJson(metadata?.annotations?.[HANDOVER]);
  if (!isJsonObject(stored) || stored.renewTime !== spec?.renewTime || !isJsonObject(stored.versions)) return undefined;
  return Object.fromEntries(
    Object.entries(stored.versions).flatMap(([resource, version]) =>
      typeof version === 'string' && /^[1-9]\d*$/.test(version) ? [[resource, version]] : [],
    ),
  );
}
