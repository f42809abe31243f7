import { expect, test } from '@jest/globals';
import fc from 'fast-check';
import stringWidth from 'string-width';
import { inventory } from '../../controllers/diagnosis/inventory.ts';
import { renderList } from '../../controllers/diagnosis/list-text.ts';
import { cell, shortened } from '../../controllers/diagnosis/table.ts';
import { ago, BOUND, claim, pod, snapshotOf } from '../support/snapshot.ts';

const unused = (status) =>
  claim({ status: { ...BOUND, conditions: [{ type: 'Unused', status, lastTransitionTime: ago(60) }] } });
const finished = pod('job', 'a', {
  status: { phase: 'Succeeded', containerStatuses: [{ state: { terminated: { exitCode: 0, finishedAt: ago(5) } } }] },
});

test.each([
  ['a pod outranks a stale condition', { claims: [unused('True')] }, 'InUse', undefined],
  ['the condition tells since when', { claims: [unused('True')], pods: [] }, 'Idle', ago(60)],
  ['so does a pod that has finished since', { claims: [unused('True')], pods: [finished] }, 'Idle', ago(5)],
  ["the claim's own age does not", { pods: [] }, 'Idle', undefined],
  ['nor does a condition that is False', { claims: [unused('False')], pods: [] }, 'Idle', undefined],
])('idle: %s', (_, changes, state, since) => {
  expect([...inventory(snapshotOf(changes))]).toMatchObject([{ state, idleSince: since && Date.parse(since) }]);
});

test.each([
  ['data-postgres-primary-10', 12, 'data-po…y-10'],
  ['数据库集群数据库', 9, '数据库…库'],
  ['👩‍🚀👩‍🚀👩‍🚀👩‍🚀', 7, '👩‍🚀👩‍🚀…👩‍🚀'],
])('%s is cut to %i columns between whole characters', (text, width, cut) =>
  expect(shortened(cell(text), width).text).toBe(cut),
);

test('whatever the text, every line fits the terminal, and holds no control character but our colours', () => {
  const [item] = inventory(snapshotOf({}));
  const text = fc.oneof(
    fc.string({ unit: 'grapheme', maxLength: 60 }),
    fc.string({ unit: 'binary-ascii', maxLength: 60 }),
  );
  const row = fc.tuple(text, text, text, fc.nat(100)).map(([name, className, workload, availableBytes]) => ({
    ...{ ...item, object: { kind: 'pvc', name }, className, workloads: [workload], nodes: [name, 'b'] },
    usage: { capacityBytes: 100, availableBytes },
    finding: { reason: 'MountFailed', object: { kind: 'pod', name } },
  }));
  const rows = fc.array(row, { minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(rows, fc.integer({ min: 30, max: 200 }), fc.boolean(), (rows, width, isGrouped) => {
      const shown = renderList({ rows, notes: [], now: 0 }, { coloured: true, width, headers: true, isGrouped });
      for (const line of shown.split('\n')) {
        expect(stringWidth(line)).toBeLessThanOrEqual(width);
        expect(line.replace(/\p{Cc}\[[\d;]+m/gu, '')).not.toMatch(/\p{Cc}/u);
      }
    }),
    { seed: 1, numRuns: 200 },
  );
});

test("a cloud's long names keep what tells them apart, and every column, at 80 columns", () => {
  const [item] = inventory(snapshotOf({}));
  const row = {
    ...{ ...item, object: { kind: 'pvc', name: 'prometheus-monitoring-db-prometheus-monitoring-1' } },
    ...{ className: 'gp3-encrypted', workloads: ['sts/prometheus-monitoring'] },
    ...{ nodes: ['ip-10-0-1-23.eu-west-1.compute.internal'], usage: { capacityBytes: 100, availableBytes: 9 } },
  };
  const shown = renderList({ rows: [row], namespace: 'ns', notes: [], now: 0 }, { width: 80, headers: true });
  expect(shown.split('\n')[1]).toMatch(/^prometheus\S*…\S*ring-1 +sts.* gp3.* 1Gi +91% +█+ +ip-10-0-1-23$/);
});
