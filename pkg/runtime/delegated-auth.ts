import { hash } from 'node:crypto';
import type { V1SubjectAccessReview, V1TokenReview } from '@kubernetes/client-node';
import type { Client } from '../kube/client.ts';
import type { Resource } from '../model/resources.ts';
import type { Wire } from '../model/wire.ts';
import type { Access, Authorize } from '../observability/server.ts';
import type { Clock } from '../time/clock.ts';

const TOKEN_REVIEWS: Resource = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', plural: 'tokenreviews' };
const ACCESS_REVIEWS: Resource = {
  apiVersion: 'authorization.k8s.io/v1',
  kind: 'SubjectAccessReview',
  plural: 'subjectaccessreviews',
};

/** As in kube-controller-manager. */
const REMEMBER_MS = 10_000;
/** Reviews share the controllers' rate limit, which callers with made-up tokens must not be able to use up. */
const MAX_REMEMBERED = 100;
const REVIEW_TIMEOUT_MS = 10_000;

async function review(client: Client, token: string, path: string): Promise<Access> {
  const { status } = await client.create<Wire<V1TokenReview>>(TOKEN_REVIEWS, { spec: { token } });
  if (!status?.authenticated || !status.user) return 'unauthenticated';
  const { username: user, uid, groups, extra } = status.user;
  const spec = { user, uid, groups, extra, nonResourceAttributes: { path, verb: 'get' } };
  const answer = await client.create<Wire<V1SubjectAccessReview>>(ACCESS_REVIEWS, { spec });
  return answer.status?.allowed ? 'allowed' : 'forbidden';
}

/** Asks the API server who holds a token, and whether they may get the path. */
export function delegatedAuth(shared: Client, clock: Clock, path: string): Authorize {
  const client = shared.with({ timeoutMs: REVIEW_TIMEOUT_MS });
  const recent = new Map<string, Promise<Access>>();
  /** These get past the limit, so that a flood does not lock the scraper out. */
  const allowedBefore = new Set<string>();
  return (token) => {
    const key = hash('sha256', token);
    const known = recent.get(key);
    if (known) return known;
    if (recent.size >= MAX_REMEMBERED && !allowedBefore.has(key)) return Promise.resolve('throttled');
    const access = review(client, token, path).then((answer) => {
      if (answer !== 'allowed') return answer;
      if (allowedBefore.size >= MAX_REMEMBERED) allowedBefore.clear();
      allowedBefore.add(key);
      return answer;
    });
    recent.set(key, access);
    clock.after(REMEMBER_MS, () => recent.delete(key));
    return access;
  };
}
