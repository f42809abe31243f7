import { keyOf, type Named } from '../model/meta.ts';
import { PRODUCT } from '../model/names.ts';
import type { Resource } from '../model/resources.ts';
import { ApiError } from './errors.ts';
import type { Request } from './transport.ts';

/** One request in the API's own terms, before it is turned into HTTP. */
export interface Call extends Pick<Request, 'method' | 'contentType' | 'stream'> {
  readonly verb: string;
  readonly resource: Resource;
  readonly target: Partial<Named>;
  readonly subresource?: string;
  readonly query?: Readonly<Record<string, string | undefined>>;
  readonly body?: object;
  readonly timeoutMs?: number;
  /** It goes on the connection of the watches and Leases, past the rate limit. */
  readonly isControl?: boolean;
}

/** Not a collection, and outside every API group. */
export const VERSION: Resource = { apiVersion: '', kind: 'Info', plural: 'version' };

export function pathOf(
  { resource, target: { namespace, name }, subresource, query }: Call,
  timeoutMs: number | undefined,
): string {
  if (resource === VERSION) return '/version';
  const segments = [
    ...(namespace ? ['namespaces', namespace] : []),
    resource.plural,
    name,
    ...(subresource?.split('/') ?? []),
  ].filter((part) => part !== undefined);
  // Some references, such as a claimRef, are not validated. They must not be able to name another path.
  if (segments.some((part) => /^\.{0,2}$|[/%]/.test(part)))
    throw new ApiError(`no ${resource.kind} can have that name`, { status: 404, uncertain: false });
  const all =
    timeoutMs === undefined ? query : { ...query, fieldManager: PRODUCT, timeout: `${Math.ceil(timeoutMs)}ms` };
  const pairs: string[] = [];
  for (const [key, value] of Object.entries(all ?? {})) if (value) pairs.push(`${key}=${encodeURIComponent(value)}`);
  const root = resource.apiVersion.includes('/') ? '/apis' : '/api';
  return `${root}/${resource.apiVersion}/${segments.map(encodeURIComponent).join('/')}${pairs.length ? '?' : ''}${pairs.join('&')}`;
}

export function describe({ verb, resource, subresource, target: { namespace, name } }: Call): string {
  const object = name === undefined ? '' : ` ${keyOf({ namespace, name })}`;
  return `${verb} ${resource.plural}${subresource ? `/${subresource}` : ''}${object}`;
}
