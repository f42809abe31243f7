import { expect } from '@jest/globals';
import * as api from '../../pkg/model/resources.ts';
import { eventually } from '../support/wait.ts';
import { claimObject, NAMESPACE, podObject, volumeObject } from './objects.ts';

const { PERSISTENT_VOLUMES: VOLUMES, PERSISTENT_VOLUME_CLAIMS: CLAIMS, VOLUME_ATTACHMENTS, NODES, PODS, LEASES } = api;
const DISK = { source: { csi: { driver: 'd.example.com', volumeHandle: 'h' } }, accessModes: ['ReadWriteOnce'] };
const refused = (request, status) => expect(request).rejects.toMatchObject({ status });
const versionOf = ({ metadata }) => Number(metadata.resourceVersion);

const attachment = (name, metadata) => ({
  metadata: { name, ...metadata },
  spec: { attacher: 'd.example.com', nodeName: 'n', source: { persistentVolumeName: 'v' } },
  status: { attached: true },
});

function pod(name, nodeName) {
  const object = podObject(name, nodeName, ['data']);
  return { ...object, spec: { ...object.spec, containers: [{ name: 'app', image: 'app' }] } };
}

/** The events that a watch gives for one name, up to that many. */
async function watched(client, resource, name, from, count) {
  const events = [];
  const stop = new AbortController();
  const scope = { fieldSelector: `metadata.name=${name}` };
  const on = { open: () => undefined, event: (event) => event.type === 'BOOKMARK' || events.push(event) };
  const watching = client.with({ signal: stop.signal }).watch(resource, scope, from, on);
  const arrived = eventually('the events arrive', () => stop.signal.aborted || events.length >= count);
  await Promise.race([watching, arrived]).finally(() => stop.abort());
  return events;
}

/**
 * What the controllers and the simulated world rely on in an API server. Each clause takes the product's client, a
 * name of its own and the server.
 */
export const CONTRACT = {
  async 'a create gives a UID, a version and a time, and is refused if the name is taken'(client, name) {
    const { metadata } = await client.create(VOLUMES, volumeObject(name, DISK));
    expect(metadata).toMatchObject({
      uid: expect.stringMatching(/./),
      resourceVersion: expect.stringMatching(/^\d+$/),
      creationTimestamp: expect.stringMatching(/:\d\dZ$/),
    });
    await refused(client.create(VOLUMES, volumeObject(name, DISK)), 409);
  },

  async 'a create drops the status, except for a Node'(client, name) {
    const bound = { status: { phase: 'Bound' } };
    expect((await client.create(VOLUMES, { ...volumeObject(name, DISK), ...bound })).status.phase).toBe('Pending');
    expect((await client.create(CLAIMS, { ...claimObject(name, DISK), ...bound })).status.phase).toBe('Pending');
    expect((await client.create(VOLUME_ATTACHMENTS, attachment(name))).status).toEqual({ attached: false });
    const node = await client.create(NODES, { metadata: { name }, status: { volumesInUse: ['x'] } });
    expect(node.status.volumesInUse).toEqual(['x']);
  },

  async 'a missing object cannot be read, patched or deleted'(client, name) {
    expect(await client.get(NODES, { name })).toBeUndefined();
    await refused(client.patch(NODES, { name }, { metadata: { resourceVersion: '1' } }), 404);
    await refused(client.delete(NODES, { name, uid: 'any' }), 404);
  },

  async 'a patch with an old version conflicts, and one that changes nothing keeps the version'(client, name) {
    const { metadata } = await client.create(NODES, { metadata: { name } });
    const annotate = (resourceVersion, a) =>
      client.patch(NODES, metadata, { metadata: { resourceVersion, annotations: { a } } });
    const changed = await annotate(metadata.resourceVersion, '1');
    expect(versionOf(changed)).toBeGreaterThan(versionOf({ metadata }));
    await refused(annotate(metadata.resourceVersion, '2'), 409);
    expect(versionOf(await annotate(changed.metadata.resourceVersion, '1'))).toBe(versionOf(changed));
  },

  async 'a patch merges maps, replaces lists, and stores nothing empty'(client, name) {
    await client.create(NODES, {
      metadata: { name, annotations: { a: '1', b: '2' } },
      status: { volumesInUse: ['x', 'y'] },
    });
    const patch = (annotations, volumesInUse) =>
      client.patch(NODES, { name }, { metadata: { annotations }, status: { volumesInUse } }, 'status');
    const merged = await patch({ a: null, c: '3' }, ['z']);
    expect([merged.metadata.annotations, merged.status.volumesInUse]).toEqual([{ b: '2', c: '3' }, ['z']]);
    const emptied = await patch({ b: null, c: null }, []);
    expect([emptied.metadata.annotations, emptied.status.volumesInUse]).toEqual([undefined, undefined]);
  },

  async 'a patch without lists removes nothing from a map that is not there, and replaces access modes'(client, name) {
    const claim = await client.create(CLAIMS, claimObject(name, DISK));
    const patch = (accessModes, metadata) =>
      client.patch(CLAIMS, claim.metadata, { metadata, status: { accessModes } }, 'status');
    const first = await patch(['ReadWriteOnce'], { annotations: { a: null, b: '1' } });
    expect(first.metadata.annotations).toEqual({ b: '1' });
    expect((await patch(['ReadWriteMany'], {})).status.accessModes).toEqual(['ReadWriteMany']);
    await client.create(VOLUME_ATTACHMENTS, attachment(name));
    const status = { attachmentMetadata: { a: null }, attachError: { message: 'm', errorCode: null } };
    const written = await client.patch(VOLUME_ATTACHMENTS, { name }, { status }, 'status');
    expect(written.status.attachmentMetadata).toBeUndefined();
    expect(written.status.attachError).not.toHaveProperty('errorCode');
  },

  async 'the status and the spec are written apart'(client, name) {
    const { metadata } = await client.create(CLAIMS, claimObject(name, DISK));
    const both = { metadata: { annotations: { a: '1' } }, spec: { volumeName: 'v' }, status: { phase: 'Bound' } };
    const first = await client.patch(CLAIMS, metadata, both, 'status');
    expect([first.metadata.annotations, first.spec.volumeName, first.status.phase]).toEqual([
      { a: '1' },
      undefined,
      'Bound',
    ]);
    const second = await client.patch(CLAIMS, metadata, { ...both, status: { phase: 'Lost' } });
    expect([second.spec.volumeName, second.status.phase]).toEqual(['v', 'Bound']);
    await refused(client.patch(CLAIMS, metadata, { spec: { volumeName: 'other' } }), 422);
  },

  async "an attachment's status patch leaves its metadata"(client, name) {
    await client.create(VOLUME_ATTACHMENTS, attachment(name));
    const patch = { metadata: { annotations: { a: '1' } }, status: { attached: true } };
    const { metadata, status } = await client.patch(VOLUME_ATTACHMENTS, { name }, patch, 'status');
    expect([metadata.annotations, status.attached]).toEqual([undefined, true]);
  },

  async 'a delete heeds its UID and version'(client, name) {
    const create = () => client.create(VOLUME_ATTACHMENTS, attachment(name));
    const { metadata } = await create();
    await refused(client.delete(VOLUME_ATTACHMENTS, metadata, { resourceVersion: '1' }), 409);
    expect((await client.delete(VOLUME_ATTACHMENTS, metadata)).metadata.deletionTimestamp).toBeUndefined();
    await create();
    await refused(client.delete(VOLUME_ATTACHMENTS, metadata), 409);
  },

  async 'a finalizer keeps a deleted object until it is removed'(client, name) {
    const { metadata } = await client.create(
      VOLUME_ATTACHMENTS,
      attachment(name, { finalizers: ['example.com/hold'] }),
    );
    const held = await client.delete(VOLUME_ATTACHMENTS, metadata);
    expect(held.metadata).toMatchObject({ deletionTimestamp: expect.any(String), deletionGracePeriodSeconds: 0 });
    expect(versionOf(await client.delete(VOLUME_ATTACHMENTS, metadata))).toBe(versionOf(held));
    const last = await client.patch(VOLUME_ATTACHMENTS, metadata, { metadata: { finalizers: null } });
    expect([last.metadata.finalizers, versionOf(last)]).toEqual([undefined, versionOf(held)]);
    expect(await client.get(VOLUME_ATTACHMENTS, metadata)).toBeUndefined();
  },

  async 'a running pod stays Terminating until it is deleted by force, and a finished one goes at once'(client, name) {
    const [running, finished] = await Promise.all(
      [name, `${name}-done`].map((each) => client.create(PODS, pod(each, 'n'))),
    );
    expect((await client.delete(PODS, running.metadata)).metadata.deletionGracePeriodSeconds).toBe(30);
    await client.delete(PODS, running.metadata, { gracePeriodSeconds: 0 });
    await client.patch(PODS, finished.metadata, { status: { phase: 'Succeeded' } }, 'status');
    await client.delete(PODS, finished.metadata);
    for (const { metadata } of [running, finished]) expect(await client.get(PODS, metadata)).toBeUndefined();
  },

  async 'a PUT creates a missing Lease, and replaces one only at its version'(client, name) {
    const target = { namespace: NAMESPACE, name };
    const put = (resourceVersion, holderIdentity) =>
      client.update(LEASES, target, { metadata: { ...target, resourceVersion }, spec: { holderIdentity } });
    const { metadata } = await put('1', 'first');
    await refused(put('1', 'second'), 409);
    expect(await put(metadata.resourceVersion, 'second')).toMatchObject({
      metadata: { uid: metadata.uid },
      spec: { holderIdentity: 'second' },
    });
  },

  async 'a list selects by field, and its pages show one moment in the order of names'(client, name, { get }) {
    const list = (path) => get(`${path}&limit=2`);
    const pods = {};
    for (const suffix of ['c', 'a', 'd', 'b'])
      pods[suffix] = await client.create(PODS, pod(`${name}-${suffix}`, suffix === 'd' ? 'other' : name));
    const path = `/api/v1/pods?fieldSelector=${encodeURIComponent(`spec.nodeName=${name}`)}`;
    const first = await list(path);
    await client.delete(PODS, pods.c.metadata, { gracePeriodSeconds: 0 });
    await client.create(PODS, pod(`${name}-e`, name));
    const second = await list(`${path}&continue=${encodeURIComponent(first.metadata.continue)}`);
    expect([first, second].map(({ items }) => items.map(({ metadata }) => metadata.name.at(-1)))).toEqual([
      ['a', 'b'],
      ['c'],
    ]);
    expect([versionOf(second), second.metadata.continue]).toEqual([versionOf(first), undefined]);
  },

  async 'a watch gives each later change once, in order, and a deletion has a version of its own'(client, name) {
    const from = await client.each(NODES, {}, () => undefined);
    const created = await client.create(NODES, { metadata: { name } });
    const changed = await client.patch(NODES, { name }, { status: { volumesInUse: ['x'] } }, 'status');
    await client.delete(NODES, created.metadata);
    const events = await watched(client, NODES, name, from, 3);
    expect(events.map(({ type }) => type)).toEqual(['ADDED', 'MODIFIED', 'DELETED']);
    expect(events.slice(0, 2).map(({ object }) => versionOf(object))).toEqual([created, changed].map(versionOf));
    expect(versionOf(events[2].object)).toBeGreaterThan(versionOf(changed));
    expect(events[2].object.status.volumesInUse).toEqual(['x']);
    const resumed = await watched(client, NODES, name, changed.metadata.resourceVersion, 1);
    expect(resumed.map(({ type }) => type)).toEqual(['DELETED']);
  },

  async 'a watch from a version that is no longer kept ends with 410'(client, name, { forgetHistory }) {
    const { metadata } = await client.create(NODES, { metadata: { name } });
    for (const a of ['1', '2']) await client.patch(NODES, metadata, { metadata: { annotations: { a } } });
    await forgetHistory();
    await eventually('the server is back', () => client.get(NODES, metadata));
    await refused(watched(client, NODES, name, metadata.resourceVersion, 1), 410);
  },
};
