import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { readRecyclerTemplate } from '../../controllers/pv-binder/recycler-template.ts';
import { selectControllers } from '../../cmd/run/selection.ts';
import { checkUpstreamFlags } from '../../cmd/run/upstream-flags.ts';
import { DEFAULT_RECYCLERS, recyclerPod } from '../../controllers/pv-binder/recycler-pod.ts';

describe('--controllers', () => {
  test.each([
    ['*', 'attach-detach pv-binder expand'],
    ['*,-attachdetach', 'pv-binder expand'],
    ['-persistentvolume-binder-controller,*', 'attach-detach expand'],
    ['persistentvolume-expander, persistentvolume-attach-detach-controller', 'attach-detach expand'],
    ['*,persistentvolumeclaim-protection-controller', 'attach-detach pv-binder expand pvc-protection'],
    ['volumeattributesclass-protection-controller,ephemeral-volume-controller', 'vac-protection ephemeral-volume'],
    ['pv-protection,-persistentvolume-protection-controller', 'pv-protection'],
  ])('%s selects %s', (list, names) => expect(selectControllers(list).join(' ')).toBe(names));

  test.each([
    ['*,-job-controller', /unknown controller "job-controller"/],
    ['-expand', /selects no controller/],
  ])('%s is refused', (list, message) => expect(() => selectControllers(list)).toThrow(message));
});

describe("kube-controller-manager's flags", () => {
  test('those that were given and change nothing are reported with the reason', () => {
    expect(
      checkUpstreamFlags({ 'cloud-provider': 'external', 'enable-hostpath-provisioner': 'false', 'log-level': 'info' }),
    ).toEqual([
      { flag: '--enable-hostpath-provisioner', why: 'the hostPath provisioner is always off' },
      { flag: '--cloud-provider', why: 'in-tree cloud volumes go through their CSI drivers' },
    ]);
  });

  test.each([
    ['enable-hostpath-provisioner', '', /never creates or deletes files/],
    ['leader-elect-resource-lock', 'endpoints', /only leases/],
    ['leader-elect-resource-name', 'mine', /its own Lease/],
    ['pvclaimbinder-sync-period', 'soon', /^--pvclaimbinder-sync-period: /],
  ])('--%s=%s is refused', (flag, value, why) => expect(() => checkUpstreamFlags({ [flag]: value })).toThrow(why));
});

describe('a recycler template', () => {
  const folder = mkdtempSync(join(tmpdir(), 'template-'));
  afterAll(() => rmSync(folder, { recursive: true }));
  function read(text) {
    writeFileSync(join(folder, 'pod.yaml'), text);
    return readRecyclerTemplate(join(folder, 'pod.yaml'));
  }
  const nfs = (storage) => ({
    metadata: { name: 'v' },
    spec: { capacity: { storage }, nfs: { server: 's', path: '/p' } },
  });

  test('is read as kubectl reads it, and gets the volume in place of its first', () => {
    const lines = [
      '\uFEFFkind: Pod',
      'metadata: {name: ignored, namespace: storage, labels: {since: 2024-01-01}}',
      'spec:',
      '  hostNetwork: yes',
      '  containers: [&base {name: a, image: mine}, {<<: *base, name: b}]',
      '  volumes: [{name: data, hostPath: {path: /any}}, {name: key, secret: {defaultMode: 0440}}]',
    ];
    const recyclers = { ...DEFAULT_RECYCLERS, nfs: { ...DEFAULT_RECYCLERS.nfs, template: read(lines.join('\r\n')) } };
    const { metadata, spec } = recyclerPod(nfs('1Gi'), 'job', recyclers);
    expect(metadata).toMatchObject({ name: 'recycler-for-v', namespace: 'storage', labels: { since: '2024-01-01' } });
    expect(spec).toMatchObject({ hostNetwork: true, restartPolicy: 'Never', containers: [{}, { image: 'mine' }] });
    expect(spec.volumes).toEqual([
      { name: 'data', nfs: { server: 's', path: '/p' } },
      { name: 'key', secret: { defaultMode: 0o440 } },
    ]);
  });

  test.each([
    ['', /not the manifest of a Pod/],
    ['kind: Job\nspec: {}', /not the manifest of a Pod/],
    ['spec: {volumes: [{}]}', /has no containers/],
    ['spec: {containers: [{}]}', /has no volumes/],
    ['spec:\n\tcontainers: []', /line 2 is not valid YAML/],
  ])('%j is refused', (text, message) => expect(() => read(text)).toThrow(message));

  test.each([
    ['1Gi', 300],
    ['20.9Gi', 600],
    ['7Ei', 2 ** 31 - 1],
  ])('a scrub of %s may take %d s', (size, seconds) =>
    expect(recyclerPod(nfs(size), 'job', DEFAULT_RECYCLERS).spec.activeDeadlineSeconds).toBe(seconds),
  );
});
