import { execFileSync } from 'node:child_process';
import { describe, expect, test } from '@jest/globals';
import fc from 'fast-check';
import { parseTarget } from '../../cmd/explain.ts';
import { gapFindings } from '../../controllers/diagnosis/gaps.ts';
import { renderJson, renderText } from '../../controllers/diagnosis/report.ts';
import { Snapshot } from '../../controllers/diagnosis/snapshot.ts';
import { controllersIn, isEnabledBy, upstreamFlag } from '../../pkg/kcm/controllers-flag.ts';
import { verdictOn } from '../../pkg/kcm/verdict.ts';
import { worstFirst } from '../../pkg/findings/finding.ts';

describe('a target', () => {
  test.each([
    ['pod', ['pod', 'pods', 'po', 'Pod', 'pods.v1.']],
    ['pvc', ['pvc', 'pvcs', 'persistentvolumeclaim', 'PersistentVolumeClaims']],
    ['pv', ['pv', 'persistentvolume', 'persistentvolumes']],
    ['node', ['node', 'nodes', 'no']],
    ['statefulset', ['sts', 'StatefulSet', 'statefulsets.apps']],
    ['deployment', ['deploy', 'deployments.v1.apps']],
    ['job', ['jobs', 'job.batch']],
    ['namespace', ['ns', 'namespaces']],
  ])("takes kubectl's spellings of %s", (kind, spellings) => {
    for (const spelling of spellings)
      for (const words of [[`${spelling}/007`], [spelling, '007']])
        expect(parseTarget(words[0], words[1])).toEqual({ kind, name: '007' });
  });

  test.each([[[]], [['pod']], [['pod/']], [['pod/a', 'b']], [['pod/a/b']], [['pod', 'a/b']], [['svc/a']]])(
    'refuses %j',
    (words) => expect(() => parseTarget(words[0], words[1])).toThrow(/NAME/),
  );
});

describe('a report', () => {
  const now = Date.UTC(2030, 0, 1);
  const finding = (fields) => ({
    reason: 'NodeUnreachable',
    severity: 'blocking',
    object: { kind: 'node', name: 'a' },
    message: 'it is gone',
    actor: 'you',
    advice: 'Look',
    remedy: ['get', 'nodes'],
    ...fields,
  });
  const reportOf = (fields) => ({ findings: [finding(fields)], now, kubectlFlags: [] });

  test('says what, who, since when, until when and how', () => {
    expect(renderText(reportOf({ since: now - 90_500, deadline: now + 7_230_000 }), false).split('\n')).toEqual([
      'NodeUnreachable (blocking)  node/a',
      '  what     it is gone',
      '  who      you',
      '  since    2029-12-31T23:58:29Z (1m30s ago)',
      '  deadline 2030-01-01T02:00:30Z (in 2h)',
      '  remedy   Look:',
      '           kubectl get nodes',
      '',
    ]);
  });

  test('wraps prose to a terminal, and leaves the command whole', () => {
    const report = reportOf({ message: 'one two three four', remedy: ['get', 'nodes', '--show-labels'] });
    const text = renderText(report, false, 22);
    expect(text).toContain('  what     one two\n           three four\n');
    expect(text).toContain('kubectl get nodes --show-labels\n');
  });

  test('colour changes nothing but the colour', () => {
    const coloured = renderText(reportOf(), true);
    expect(coloured).toContain('\x1b[31mNodeUnreachable');
    expect(coloured.replaceAll('\x1b', '').replace(/\[[\d;]+m/g, '')).toBe(renderText(reportOf(), false));
  });

  test('JSON keeps any message whole, and holds no control character', () => {
    fc.assert(
      fc.property(fc.string({ unit: 'binary' }), fc.constantFrom('\u009b', '\u202e', '\\', '\n'), (text, odd) => {
        const json = renderJson(reportOf({ message: text + odd }));
        expect(JSON.parse(json).findings[0].message).toBe(text + odd);
        expect(json.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
      }),
      { seed: 1 },
    );
  });

  test('a shell reads back the words of a remedy as they were', () => {
    const words = ['a b', "it's", '$HOME', '*', '{"a":1}', '', 'x;y', '~'];
    const [{ remedy }] = JSON.parse(renderJson(reportOf({ remedy: words }))).findings;
    const echoed = execFileSync('sh', ['-c', remedy.replace('kubectl', String.raw`printf '%s\n'`)], {
      encoding: 'utf8',
    });
    expect(echoed.split('\n').slice(0, -1)).toEqual(words);
  });

  test('steps begin with the remedy, and every kubectl in them reaches the same cluster', () => {
    const nextSteps = [
      { args: ['get', 'a'], pipeTo: ['apply'] },
      { args: ['get', 'b'], saveAs: 'b c' },
    ];
    const report = { ...reportOf({ nextSteps }), kubectlFlags: ['--context=x'] };
    const [{ remedy, steps }] = JSON.parse(renderJson(report)).findings;
    expect(steps).toEqual([
      remedy,
      'kubectl get a --context=x | kubectl apply --context=x',
      "kubectl get b --context=x > 'b c'",
    ]);
    for (const step of steps) expect(renderText(report, false)).toContain(`  ${step}\n`);
  });

  test('the worst comes first, then the most telling, then the oldest, and nothing twice', () => {
    const ordered = [
      finding({ severity: 'critical', reason: 'DoubleAttachment' }),
      finding({ reason: 'AttachedElsewhere', since: 9 }),
      finding({ reason: 'PodOnDeadNode', since: 1 }),
      finding({ reason: 'DetachFailed', since: 2 }),
      finding({ reason: 'MountFailed', since: 0 }),
      finding({ severity: 'warning', reason: 'HeldByPod' }),
      finding({ severity: 'info', reason: 'Retained' }),
    ];
    expect(worstFirst([...ordered, ...ordered].reverse())).toEqual(ordered);
  });
});

describe("kube-controller-manager's binder", () => {
  test.each([
    [['kube-controller-manager'], true],
    [['--controllers=*,bootstrapsigner'], true],
    [['--controllers=*,-persistentvolume-binder'], false],
    [['--controllers', '*,-persistentvolume-binder-controller'], false],
    [['--controllers=*', '--controllers=-persistentvolume-binder'], false],
    [['--controllers=persistentvolume-binder,-persistentvolume-binder-controller'], true],
    [['--controllers=deployment'], false],
    [['sh', '-c', "exec manager '--controllers=*,-persistentvolume-binder' -v=2"], false],
  ])('with %j is on: %s', (line, isOn) => {
    const items = controllersIn(line);
    expect(isEnabledBy(items, 'pv-binder')).toBe(isOn);
    expect(isEnabledBy(controllersIn([upstreamFlag(['pv-binder'], items)]), 'pv-binder')).toBe(false);
  });

  const now = 10_000_000;
  const wrote = (agoMs) => ({ 'pv-binder': { at: now - agoMs, what: 'x' } });
  const [on, off] = [['*'], ['deployment']].map((items) => ({ pod: 'p', items }));
  test.each([
    ['nothing', {}, 'unknown'],
    ['one pod of two that still runs it', { instances: [off, on] }, 'on'],
    ['flags that switch it off, and an earlier write', { instances: [off], theirs: wrote(1000) }, 'off'],
    ['a write under the present leader', { leaderSince: 0, theirs: wrote(5_000_000) }, 'on'],
    ['a write under an earlier leader', { leaderSince: now - 1000, theirs: wrote(2000) }, 'unknown'],
    ['a recent write and no Lease', { theirs: wrote(2000) }, 'likely'],
    ['an old write and no Lease', { theirs: wrote(5_000_000) }, 'unknown'],
    ['a later write of ours and no Lease', { theirs: wrote(2000), ours: wrote(1000) }, 'unknown'],
  ])('given %s', (_name, evidence, state) => {
    expect(verdictOn('pv-binder', { instances: [], theirs: {}, ours: {}, ...evidence }, now).state).toBe(state);
  });
});

test('an object that cannot be read is reported, and is not taken for one that is missing', () => {
  const view = new Snapshot(undefined, { forceDetachAfterMs: 'disabled' }, 0);
  view.attachments.add({ metadata: { name: 'odd' } });
  expect(gapFindings(view)).toMatchObject([{ reason: 'MalformedObject', message: expect.stringContaining('odd') }]);
  view.attachments.listed.add('');
  expect([view.attachments.lacks('odd'), view.attachments.lacks('other')]).toEqual([false, true]);
});
