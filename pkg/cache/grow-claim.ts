import { isFromWebhook, isRefused } from '../kube/errors.ts';
import { withoutOurs, REQUEST_FIELD } from '../model/authorship.ts';
import type { Claim } from '../model/claim.ts';
import { messageOf } from '../model/error-text.ts';
import { keyOf, metaOf } from '../model/meta.ts';
import { GROWN_FROM } from '../model/names.ts';
import type { Quantity } from '../model/quantity.ts';
import type { StringMap, WireClaim } from '../model/wire.ts';
import type { CachedClient } from './cached-client.ts';

/** A quota or a LimitRange objects to the size. Only a webhook or a policy can object to an annotation. */
const mayObjectToAnnotations = (error: unknown): boolean =>
  isRefused(error) && (isFromWebhook(messageOf(error)) || messageOf(error).includes('AdmissionPolicy'));

/**
 * Raises the request of the claim as it was decided on, and notes its first size, by which the chart's admission policy
 * knows a manifest that is out of date. Where admission refuses the annotations, the claim grows without them.
 */
export async function growClaim(
  claims: CachedClient<Claim>,
  claim: Claim,
  size: Quantity,
  record: StringMap = {},
): Promise<void> {
  const spec = { resources: { requests: { storage: size.text } } };
  const annotations: StringMap = { ...record, [GROWN_FROM]: claim.annotations[GROWN_FROM] ?? claim.request.text };
  try {
    await claims.patch(claim, { metadata: { annotations }, spec });
  } catch (error) {
    if (!mayObjectToAnnotations(error)) throw error;
    await claims.patch(claim, { spec });
  }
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
