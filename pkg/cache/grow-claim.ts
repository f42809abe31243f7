import { ApiError, isRefused } from '../kube/errors.ts';
import { withoutOurs, REQUEST_FIELD } from '../model/authorship.ts';
import type { Claim } from '../model/claim.ts';
import { messageOf } from '../model/error-text.ts';
import { keyOf, metaOf } from '../model/meta.ts';
import { GROWN_FROM } from '../model/names.ts';
import { storageOf, type Quantity } from '../model/quantity.ts';
import type { StringMap, WireClaim } from '../model/wire.ts';
import type { CachedClient } from './cached-client.ts';

/**
 * A quota or a LimitRange objects to the size. Only a webhook or a policy can object to an annotation. A webhook that
 * did not answer has objected to nothing, and its next answer would let the claim grow with no record.
 */
const mayObjectToAnnotations = (error: unknown): boolean =>
  isRefused(error) && /admission webhook .* denied the request|AdmissionPolicy/.test(messageOf(error));

/** The write was accepted, but a mutating webhook or policy put the size back. It counts as a refusal. */
export class RequestKeptError extends ApiError {
  constructor({ text }: Quantity) {
    super(`admission keeps the request at ${text}`, { status: 422, uncertain: false });
  }
}

/**
 * Raises the request of the claim as it was decided on, and notes its first size, by which the chart's admission policy
 * knows a manifest that is out of date. Where admission refuses the annotations, the claim grows without them.
 * Resolves with the request that was stored, which admission may have rounded.
 */
export async function growClaim(
  claims: CachedClient<Claim>,
  claim: Claim,
  size: Quantity,
  record: StringMap = {},
): Promise<Quantity> {
  const spec = { resources: { requests: { storage: size.text } } };
  const annotations: StringMap = { ...record, [GROWN_FROM]: claim.annotations[GROWN_FROM] ?? claim.request.text };
  const stored = await claims.patch(claim, { metadata: { annotations }, spec }).catch((error: unknown) => {
    if (!mayObjectToAnnotations(error)) throw error;
    return claims.patch(claim, { spec });
  });
  const request = storageOf(stored.spec?.resources?.requests) ?? claim.request;
  if (request.nanos <= claim.request.nanos) throw new RequestKeptError(request);
  return request;
}

/**
 * Whoever changes a field owns it, and an unforced server-side apply, which is Helm 4's default, then fails with a
 * conflict before admission can put the stored size back. The write that changes a field cannot also give it up.
 */
export async function disownRequest(claims: CachedClient<Claim>, claim: Claim): Promise<void> {
  const wire = await claims.refresh<WireClaim>(keyOf(claim));
  if (!wire || !claims.get(keyOf(claim))?.ownsRequest) return;
  await claims.patch(metaOf(wire), { metadata: { managedFields: withoutOurs(wire, REQUEST_FIELD) } });
}
