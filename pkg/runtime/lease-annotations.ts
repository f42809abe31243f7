import { PRODUCT } from '../model/names.ts';
import { isJsonObject, parseJson, type StringMap, type WireLease } from '../model/wire.ts';

/**
 * EBS's volume modifier works only while this Lease's holder is the name of its own pod. Elsewhere the holder keeps its
 * random suffix, because pods on the host network share a host name, and a sidecar would take our Lease for its own.
 */
export const HELD_BY_HOST_NAME = 'external-resizer-ebs-csi-aws-com';
/** On that Lease, `<identity> <renewTime>`: which process of that host name made the last renewal. */
const RENEWED_BY = 'volume-controllers/renewed-by';
/** On a released Lease, the `renewTime` of the release, and the `versions` that the next leader's watches must reach. */
const HANDOVER = 'volume-controllers/handover';

const hostOf = (identity: string): string => identity.replace(/_[^_]*$/, '');

/** The holder's whole identity. Any other program's renewal outdates the annotation. */
export function holderOf({ metadata, spec }: WireLease): string {
  const holder = spec?.holderIdentity ?? '';
  const [identity = '', renewTime] = metadata?.annotations?.[RENEWED_BY]?.split(' ') ?? [];
  return holder && hostOf(identity) === holder && renewTime === String(spec?.renewTime) ? identity : holder;
}

export function underHostName({ metadata, spec }: WireLease, identity: string): WireLease {
  const annotations = { ...metadata?.annotations, [RENEWED_BY]: `${identity} ${String(spec?.renewTime)}` };
  return { metadata: { ...metadata, annotations }, spec: { ...spec, holderIdentity: hostOf(identity) } };
}

/** The same Lease with these versions in place of any that it had. */
export function withHandover({ metadata, spec }: WireLease, versions: StringMap | undefined): WireLease {
  const annotations = Object.entries(metadata?.annotations ?? {}).filter(([name]) => name !== HANDOVER);
  if (versions) annotations.push([HANDOVER, JSON.stringify({ renewTime: spec?.renewTime, versions })]);
  return { metadata: { ...metadata, annotations: Object.fromEntries(annotations) }, spec };
}

/** A sidecar or an earlier release keeps the annotation through a term of its own, whose writes it does not cover. */
export function handedOver({ metadata, spec }: WireLease): StringMap | undefined {
  const stored = parseJson(metadata?.annotations?.[HANDOVER]);
  if (!isJsonObject(stored) || stored.renewTime !== spec?.renewTime || !isJsonObject(stored.versions)) return undefined;
  return Object.fromEntries(
    Object.entries(stored.versions).flatMap(([resource, version]) =>
      typeof version === 'string' && /^[1-9]\d*$/.test(version) ? [[resource, version]] : [],
    ),
  );
}

export function withoutOurAnnotations({ metadata, spec }: WireLease): WireLease {
  const others = Object.entries(metadata?.annotations ?? {}).filter(([name]) => !name.startsWith(`${PRODUCT}/`));
  return { metadata: { ...metadata, annotations: Object.fromEntries(others) }, spec };
}
