import { expect, test } from '@jest/globals';
import { severityOf } from '../../pkg/findings/finding.ts';
import { uses } from './builders.ts';
import { refTo, wire } from './objects.ts';
import { ago, claim, findingsOf, node, pod, volume } from './snapshot.ts';

export const DRIVER = 'd.example.com';
export const NFS = { source: { nfs: { server: 'nfs', path: '/' } } };

/** Each row: the situation, how it differs from a healthy pod, the findings, and what they must say. */
export const table = (target, rows) =>
  test.each(rows.map(([what, changes, expected, says = /^/]) => [what, changes, expected, says]))(
    'when %s',
    (_, changes, expected, says) => {
      const findings = findingsOf(target, changes);
      const label = (finding) =>
        severityOf(finding) === 'blocking' ? finding.reason : `${finding.reason} ${severityOf(finding)}`;
      expect(findings.map(label)).toEqual(expected);
      expect(
        findings.map(({ message, actor, remedy }) => `${message} | ${actor} | ${remedy.join(' ')}`).join('\n'),
      ).toMatch(says);
    },
  );

export const event = (reason, message, minutes = 0, about = 'app') => ({
  metadata: { name: `${reason}-${minutes}`, namespace: 'ns' },
  involvedObject: { uid: `uid-${about}` },
  type: 'Warning',
  reason,
  message,
  lastTimestamp: ago(minutes),
});
/** One about a volume or a node. */
export const clusterEvent = (reason, ...rest) => ({
  ...event(reason, ...rest),
  metadata: { name: reason, namespace: 'default' },
});
export const inState = (phase, state, lastState, options) => ({
  pods: [pod('app', 'a', { status: { phase, containerStatuses: [{ name: 'app', state, lastState }] }, ...options })],
});
export const creating = (options) =>
  inState('Pending', { waiting: { reason: 'ContainerCreating' } }, undefined, options);
export const createdAgo = (minutes) => ({ metadata: { creationTimestamp: ago(minutes) } });
export const withClaims = (...names) => ({
  volumes: names.map((name, index) => ({ name: `v${index}`, ...uses(name) })),
  containers: [
    { name: 'app', volumeMounts: names.map((_, index) => ({ name: `v${index}`, mountPath: `/v${index}` })) },
  ],
});
export const secondPair = (options) => ({
  claim: wire.claim('logs', {
    metadata: { annotations: claim().metadata.annotations },
    volumeName: 'logs',
    status: claim().status,
  }),
  volume: wire.volume('logs', { claimRef: refTo('logs'), status: { phase: 'Bound' }, ...options }),
});
export const unattached = { volumes: [volume(NFS)], attachments: [], nodes: [node('a')] };
