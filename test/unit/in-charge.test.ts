import { expect, test } from '@jest/globals';
import { whoIsInCharge } from '../../controllers/diagnosis/in-charge.ts';
import { Writes } from '../../pkg/kcm/evidence.ts';
import { stateAnnotation } from '../../pkg/model/leader-lease.ts';

const NOW = Date.UTC(2030, 0, 1);
const at = new Date(NOW).toISOString();

const BUILT_IN_POD = {
  metadata: { namespace: 'kube-system', name: 'kcm' },
  spec: { containers: [{ name: 'kube-controller-manager' }] },
};
const CLAIMED_LEASE = {
  metadata: { annotations: { 'volume-controllers/attach-detach-until': new Date(NOW + 20_000).toISOString() } },
  spec: { holderIdentity: 'kcm', leaseDurationSeconds: 15, acquireTime: at, renewTime: at },
};
const binding = (name) => ({ metadata: { name: `volume-controllers-${name}` } });

/** A cluster in which a replica of attach-detach reports that it is blocked. */
function clientOf({ bindings, upstreamLease }) {
  const report = { state: 'blocked', since: at, at, reason: 'InterlockNotInForce', why: 'the cause' };
  const metadata = {
    namespace: 'ours',
    name: 'volume-controllers-attach-detach',
    annotations: stateAnnotation(report),
  };
  const stored = { pods: [BUILT_IN_POD], leases: [{ metadata }], validatingadmissionpolicybindings: bindings };
  const list = async ({ plural }) => stored[plural] ?? [];
  return {
    list,
    each: async (resource, _scope, see) => (await list(resource)).forEach((wire) => see(wire)),
    get: async ({ plural }) => (plural === 'leases' ? upstreamLease : undefined),
  };
}

test.each([
  ['its policies are missing', { bindings: [], upstreamLease: CLAIMED_LEASE }],
  ['only its own policy is missing', { bindings: [binding('keep-deleted')], upstreamLease: CLAIMED_LEASE }],
  ['kube-controller-manager holds no Lease', { bindings: [binding('takeover-attach-detach')] }],
])('doctor advises no takeover for one that is blocked because %s', async (_, cluster) => {
  const findings = await whoIsInCharge(clientOf(cluster), {}, new Writes(), NOW);
  expect(findings.filter(({ message }) => message.includes('attach-detach'))).toMatchObject([
    {
      message: expect.stringMatching(/^kube-controller-manager is in charge of attach-detach: .*the cause$/),
      advice: expect.not.stringContaining('takeover.enabled'),
      remedy: ['get', 'pods', '-n', 'ours'],
    },
  ]);
});
