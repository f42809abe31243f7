import type { InformerServices, WatchedKind } from '../../pkg/cache/informer.ts';
import type { Client } from '../../pkg/kube/client.ts';
import { ConfigError } from '../../pkg/kube/errors.ts';
import type { Meta } from '../../pkg/model/meta.ts';
import { LEASES, type Resource } from '../../pkg/model/resources.ts';
import type { WireObject } from '../../pkg/model/wire.ts';
import type { Health } from '../../pkg/observability/server.ts';
import { sleep } from '../../pkg/time/waiting.ts';
import type { Controller } from '../../pkg/runtime/controller.ts';

/** A process that is ready by then has shown that it has its rights. */
const ASK_AFTER_MS = 2000;

const REVIEWS: Resource = {
  apiVersion: 'authorization.k8s.io/v1',
  kind: 'SelfSubjectAccessReview',
  plural: 'selfsubjectaccessreviews',
};

interface Review extends WireObject {
  readonly spec: { readonly resourceAttributes: object };
  readonly status?: { readonly allowed?: boolean; readonly evaluationError?: string };
}

/** Only a clear no counts. A server that is down, or an authorizer that fails, is waited for as usual. */
async function deniedVerbs(client: Client, resource: Resource, verbs: string[], scope = {}): Promise<string[]> {
  const group = /^(.*)\//.exec(resource.apiVersion)?.[1];
  const isDenied = (verb: string): Promise<boolean> =>
    client
      .create<Review>(REVIEWS, { spec: { resourceAttributes: { group, resource: resource.plural, verb, ...scope } } })
      .then(
        ({ status }) => status?.allowed === false && !status.evaluationError,
        () => false,
      );
  const denied = await Promise.all(verbs.map(isDenied));
  return verbs.filter((_verb, index) => denied[index]);
}

async function missingForCache(
  client: Client,
  { resource, namespace, mayBeForbidden }: WatchedKind<Meta>,
): Promise<string[]> {
  const verbs = mayBeForbidden ? [] : await deniedVerbs(client, resource, ['list', 'watch'], { namespace });
  const way = resource.plural === 'pods' ? ' (not needed with --handle-volume-inuse-error=false)' : '';
  return verbs.length ? [`${verbs.join(', ')} ${resource.plural}${way}`] : [];
}

async function missingForLease(client: Client, namespace: string, name: string): Promise<string[]> {
  const exists = await client.get(LEASES, { namespace, name }).then(Boolean, () => false);
  const needed = ['list', 'watch', 'update', ...(exists ? [] : ['create'])];
  const verbs = await deniedVerbs(client, LEASES, needed, { namespace, name });
  const way = 'not needed with --leader-election=false, which is safe only with one replica and the Recreate strategy';
  return verbs.length ? [`${verbs.join(', ')} leases in namespace ${namespace} (${way})`] : [];
}

/**
 * The error for rights without which these sidecar controllers could never start. They run under roles that were
 * written for other programs, and a pod that only stays unready hides the cause behind a stalled rollout.
 * `leaseNamespace` is undefined if no Lease is taken.
 */
export async function missingRights(
  { client, clock }: Pick<InformerServices, 'client' | 'clock'>,
  health: Health,
  controllers: readonly Controller[],
  leaseNamespace: string | undefined,
): Promise<ConfigError | undefined> {
  await sleep(clock, ASK_AFTER_MS);
  if (health.readiness().length === 0) return undefined;
  const kinds = new Set(controllers.flatMap(({ watches }) => watches));
  const found = await Promise.all([
    ...[...kinds].map((kind) => missingForCache(client, kind)),
    ...controllers.flatMap(({ leaseName }) =>
      leaseNamespace === undefined ? [] : [missingForLease(client, leaseNamespace, leaseName)],
    ),
  ]);
  const missing = [...new Set(found.flat())];
  return missing.length ? new ConfigError(`this account needs the right to ${missing.join('; and to ')}`) : undefined;
}
