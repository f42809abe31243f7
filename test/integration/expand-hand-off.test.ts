import { expect } from '@jest/globals';
import { useCluster } from '../support/suite.ts';
import { eventually, sleep } from '../support/wait.ts';

const suite = useCluster({ flags: [] });
const { scenario } = suite;
const grow = (w, claim, storage) => w.api.patch(claim, { spec: { resources: { requests: { storage } } } });

scenario('tells a CSI claim that a resizer must act, and writes nothing to it', async (w) => {
  await w.storageClass({ allowVolumeExpansion: true });
  const { claim } = await w.bound('data');
  const grown = await grow(w, claim, '2Gi');
  const event = await w.event(claim, 'ExternalExpanding', /2Gi/);
  expect(event).toMatchObject({ type: 'Normal', source: { component: 'volume_expand' } });
  expect((await w.api.get(claim)).metadata.resourceVersion).toBe(grown.metadata.resourceVersion);
});

scenario('names the CSI driver as the resizer of a migrated volume', async (w) => {
  await w.storageClass({ allowVolumeExpansion: true });
  const { claim } = await w.bound('data', { source: { awsElasticBlockStore: { volumeID: 'vol-1' } } });
  await grow(w, claim, '2Gi');
  await w.event(claim, 'ExternalExpanding');
  const { metadata, status } = await w.api.get(claim);
  expect(metadata.annotations['volume.kubernetes.io/storage-resizer']).toBe('ebs.csi.aws.com');
  expect(status.capacity).toEqual({ storage: '1Gi' });
});

suite.alone('a process that starts later counts the age of a resize from the request', async (w, run) => {
  await w.storageClass({ allowVolumeExpansion: true });
  await grow(w, (await w.bound('data')).claim, '2Gi');
  const askedAt = Date.now();
  await sleep(1000);
  const later = await run(['--controllers=expand']);
  const age = () => later.metric('volume_controllers_waiting_oldest_seconds', { reason: 'ExternalExpanding' });
  await eventually('the claim waits', age);
  const waited = (Date.now() - askedAt) / 1000;
  expect(await age()).toBeGreaterThanOrEqual(waited);
});
