import { OUT_OF_SERVICE } from '../support/world.ts';
import { fallSick } from './heartbeats.ts';
import { keyOf, timestamp } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';
import { DRIVER, FICKLE_DRIVER } from './storage.ts';
import { spellUnderUpstream } from './upstream.ts';
import { FAILOVER_MS, POLICIES } from './world.ts';

const WATCHED = ['pods', 'pods', 'nodes', 'nodes', PV, PVC, VA, VA, 'storageclasses', 'csidrivers', 'leases'];
const CLASSES = 'volumeattributesclasses';
const OWNERS = ['StatefulSet', 'StatefulSet', 'ReplicaSet', 'Job', 'DaemonSet', undefined];
export const BACKENDS = ['cloud', 'cloud', 'unknown disk', 'unknown disk', 'unknown share', 'ceph', 'no finalizer'];
const SKEWS_MS = [0, 0, 0, -600_000, -20_000, 20_000, 600_000];
const POOL = { className: 'pool', accessModes: ['ReadWriteOnce'] };

export function setPolicy({ api }, name, value) {
  if (api.get('storageclasses', name))
    api.patch('storageclasses', name, { metadata: { annotations: { [o.POLICY]: value ?? null } } });
  else {
    const annotations = { [o.POLICY]: value, [o.FAILOVER_AFTER]: name === 'plain' ? undefined : `${FAILOVER_MS}ms` };
    api.create('storageclasses', { metadata: { name, annotations }, provisioner: DRIVER });
  }
}

export function addBoundPair({ api }, name, disk, volumeName = name) {
  const claim = o.claimObject(name, disk, volumeName);
  claim.metadata.annotations = { 'pv.kubernetes.io/bind-completed': 'yes' };
  const { namespace, uid } = api.create(PVC, claim).metadata;
  api.create(PV, o.volumeObject(volumeName, disk, { claimRef: { namespace, name, uid } }));
  api.patch(PV, volumeName, { status: { phase: 'Bound' } }, 'status');
  const status = { phase: 'Bound', accessModes: disk.accessModes, capacity: { storage: '1Gi' } };
  api.patch(PVC, keyOf(claim), { status }, 'status');
}

const someNode = ({ rng, world }) => rng.pick([...world.machines.keys()]);

export function addPod(sim, claimNames, nodeName = someNode(sim), name = `p${sim.api.version}`, kind = undefined) {
  const owner = kind ?? sim.rng.pick(OWNERS);
  if (!sim.api.get('pods', `${o.NAMESPACE}/${name}`))
    sim.api.create('pods', o.podObject(name, nodeName, claimNames, owner));
}

export function revive({ api, world }, name) {
  if (api.get('nodes', name)) api.patch('nodes', name, { spec: { taints: null } });
  world.setAlive(name, true);
}

/** An attachment as kube-controller-manager would have left it: with the usual name and no record. */
function leaveAttachment({ api, world }, volume, nodeName) {
  const disk = world.disks.get(o.diskOf(volume));
  if (!disk.source.csi || api.list(VA).some((other) => world.diskOfAttachment(other) === disk)) return;
  api.create(VA, o.attachmentObject(o.attachmentNameOf(disk, nodeName), disk, o.nameOf(volume), nodeName));
}

/** A small cluster, so that pods and claims often compete for the same volume. */
export function populate(sim) {
  const { api, rng, world, settings } = sim;
  for (const name of ['a', 'b', 'c'].slice(0, rng.between(2, 3))) world.setAlive(name, true);
  for (const machine of world.machines.values()) machine.skewMs = rng.pick(SKEWS_MS);
  if (settings.resizer) api.create(CLASSES, { metadata: { name: 'fast' }, driverName: DRIVER, parameters: {} });
  const usualClass = settings.forceDetachAfterMs === undefined ? 'plain' : 'quick';
  for (const [name, value] of Object.entries(POLICIES)) setPolicy(sim, name, value);
  if (rng.chance(0.5)) setPolicy(sim, POOL.className, undefined);
  for (let count = rng.between(1, 3); count > 0; count--) {
    const disk = world.addDisk({
      className: rng.pick([usualClass, usualClass, usualClass, ...Object.keys(POLICIES)]),
      type: rng.pick(['single', 'single', 'single', 'single', 'shared', 'iscsi', 'iscsi', 'fickle']),
      on: settings.resizer ? 'unknown disk' : rng.pick(BACKENDS),
    });
    disk.pristine = disk.type !== 'fickle';
    addBoundPair(sim, disk.id, disk);
    if (rng.chance(0.2)) addBoundPair(sim, `${disk.id}-twin`, disk);
    const nodeName = someNode(sim);
    addPod(sim, [disk.id], nodeName);
    if (rng.chance(0.3)) leaveAttachment(sim, api.get(PV, disk.id), nodeName);
  }
}

/** Acts on one object of a kind, if there is any. */
const withSome = (plural, act) => (sim) => {
  const object = sim.rng.pick(sim.api.list(plural));
  if (object) act(sim, object, keyOf(object));
};
const withReplica = (act) => (sim) => {
  const replica = sim.rng.pick(sim.replicas);
  if (replica.alive) act(sim, replica);
};
export const claimNamesOf = (pod) => pod.spec.volumes.map(({ name }) => name);
const forceDelete = ({ api }, key) => api.delete('pods', key, { gracePeriodSeconds: 0 });

function tamperWith({ world }, volume) {
  if (volume) world.disks.get(o.diskOf(volume)).pristine = false;
}

export function fence({ api, world }, name) {
  world.setAlive(name, false);
  world.machines.get(name).mounts.clear();
  api.patch('nodes', name, { spec: { taints: [OUT_OF_SERVICE] } });
}

/** The operator has made sure of it. The API server notes when each field manager last wrote. */
export function declareSafe({ api, world, scheduler }, name) {
  const attachment = api.get(VA, name);
  world.machines.get(attachment.spec.nodeName).declaredSafe.add(world.diskOfAttachment(attachment));
  const fieldsV1 = { 'f:metadata': { 'f:annotations': { [`f:${o.SAFE_TO_DETACH}`]: {} } } };
  const entry = { manager: 'kubectl-annotate', operation: 'Update', time: timestamp(scheduler.now()), fieldsV1 };
  api.patch(VA, name, { metadata: { annotations: { [o.SAFE_TO_DETACH]: 'true' }, managedFields: [entry] } });
}

/** The pods of a dead node are deleted, most of them by force, and their successors are scheduled. */
function evict(sim, nodeName) {
  for (const pod of sim.world.podsOn(nodeName)) {
    if (sim.rng.chance(0.75)) forceDelete(sim, keyOf(pod));
    else sim.api.delete('pods', keyOf(pod));
    addPod(sim, claimNamesOf(pod));
  }
}

/** Every process is killed, and none starts for this long. */
export function stopControllers(sim, durationMs) {
  sim.absentUntil = Math.max(sim.absentUntil, sim.scheduler.elapsed + durationMs);
  for (const replica of sim.replicas) replica.crash();
}

/** A declaration is left over from one outage, and the controllers first see the node again in the next. */
function outliveDeclaration(sim, { spec: { nodeName } }, name) {
  const { api, rng, scheduler, world } = sim;
  world.setAlive(nodeName, false);
  declareSafe(sim, name);
  scheduler.after(rng.delay(2000), () => {
    stopControllers(sim, 5000);
    scheduler.after(1500, () => api.get('nodes', nodeName) && revive(sim, nodeName));
    scheduler.after(3500, () => {
      world.setAlive(nodeName, false);
      evict(sim, nodeName);
    });
  });
}

/** Every request under way is cut off, and the new watch cache has no history. etcd keeps all that it had. */
function restartApiServer({ api, rng, replicas }) {
  api.generation++;
  api.compacted = api.version;
  const downMs = rng.between(100, 8000);
  for (const { network } of replicas) network.cutOff(downMs);
}

/** User actions, operator actions and failures, each with its weight. Each seed omits some, so rare ones get a turn. */
export const ACTIONS = {
  'pod moves': [
    8,
    withSome('pods', (sim, pod, key) => {
      if (sim.rng.chance(0.5)) forceDelete(sim, key);
      else sim.api.delete('pods', key);
      const name = sim.rng.chance(0.5) ? o.nameOf(pod) : undefined;
      sim.later(4000, () => addPod(sim, claimNamesOf(pod), undefined, name));
    }),
  ],
  'pod arrives': [
    4,
    withSome(PVC, (sim, claim) => {
      const others = sim.rng.chance(0.2) ? [sim.rng.pick(sim.api.list(PVC))] : [];
      if (sim.api.list('pods').length < 5) addPod(sim, [...new Set([claim, ...others].map(o.nameOf))]);
    }),
  ],
  'pod leaves': [2, withSome('pods', ({ api }, _pod, key) => api.delete('pods', key))],
  'pod returns': [
    3,
    withSome(VA, (sim, { spec }) => {
      const name = `p${sim.api.version}`;
      addPod(sim, [spec.source.persistentVolumeName], spec.nodeName, name);
      const key = `${o.NAMESPACE}/${name}`;
      sim.later(8000, () => sim.api.get('pods', key) && forceDelete(sim, key));
    }),
  ],
  'pod finishes': [
    1,
    withSome('pods', ({ api, world }, pod, key) => {
      if (world.machines.get(pod.spec.nodeName).alive)
        api.patch('pods', key, { status: { phase: 'Succeeded' } }, 'status');
    }),
  ],

  'node dies': [
    4,
    withSome('pods', (sim, { spec: { nodeName } }) => {
      sim.world.setAlive(nodeName, false);
      if (sim.settings.failsOver && sim.rng.chance(0.6)) return;
      sim.later(3000, () => evict(sim, nodeName));
    }),
  ],
  'kubelet reports Ready=False': [
    2,
    withSome('nodes', (sim, node, name) => {
      if (!o.isReady(node)) return;
      fallSick(sim, name);
      if (sim.rng.chance(0.3)) sim.later(20_000, () => sim.world.setAlive(name, false));
    }),
  ],
  'node recovers': [
    2,
    (sim) => {
      const name = someNode(sim);
      revive(sim, name);
      if (sim.rng.chance(0.4)) sim.later(300, () => sim.world.setAlive(name, false));
    },
  ],
  'node flips between False and Unknown': [
    1,
    withSome('nodes', ({ world }, node, name) => {
      if (o.isReady(node) || world.machines.get(name).alive) return;
      world.setReady(name, o.readyStatusOf(node) === 'False' ? 'Unknown' : 'False');
    }),
  ],
  'detaches from a node never succeed again': [2, (sim) => sim.world.undetachable.add(someNode(sim))],
  'node is fenced': [1, withSome('nodes', (sim, node, name) => o.isReady(node) || fence(sim, name))],
  'node is deleted': [
    2,
    withSome('nodes', (sim, node, name) => {
      sim.api.delete('nodes', name);
      if (o.isReady(node) && sim.rng.chance(0.7)) sim.later(5000, () => sim.world.setAlive(name, true));
      else sim.world.setAlive(name, false);
    }),
  ],
  'node status is overwritten': [
    2,
    withSome('nodes', ({ api, rng, world }, _node, name) => {
      const disk = rng.pick([...world.disks.values()]);
      const isBogus = disk.source.csi && !api.history(VA, o.attachmentNameOf(disk, name)).length && rng.chance(0.5);
      const volumesAttached = isBogus ? [{ name: disk.name, devicePath: '' }] : null;
      api.patch('nodes', name, { status: { volumesAttached } }, 'status');
    }),
  ],

  'attachment is deleted by hand': [1, withSome(VA, ({ api }, _attachment, name) => api.delete(VA, name))],
  'attachment flips': [
    1,
    withSome(VA, ({ api }, _attachment, name) => api.patch(VA, name, { status: { attached: false } }, 'status')),
  ],
  'attachment is left over': [1, withSome(PV, (sim, volume) => leaveAttachment(sim, volume, someNode(sim)))],
  'attachment is declared safe': [
    1,
    withSome(VA, (sim, { spec }, name) => sim.world.machines.get(spec.nodeName).alive || declareSafe(sim, name)),
  ],
  'declaration outlives its outage': [1, withSome(VA, outliveDeclaration)],
  'foreign attachment': [
    1,
    withSome(PV, (sim, volume, volumeName) => {
      const disk = sim.world.disks.get(o.diskOf(volume));
      const name = `foreign-${disk.id}`;
      if (!disk.source.csi || sim.api.get(VA, name)) return;
      sim.api.create(VA, o.attachmentObject(name, disk, volumeName, someNode(sim)));
      sim.scheduler.after(sim.rng.between(1000, 20_000), () => sim.api.get(VA, name) && sim.api.delete(VA, name));
    }),
  ],
  'driver changes': [
    1,
    ({ api, rng }) =>
      api.get('csidrivers', FICKLE_DRIVER)
        ? api.delete('csidrivers', FICKLE_DRIVER)
        : api.create('csidrivers', { metadata: { name: FICKLE_DRIVER }, spec: { attachRequired: rng.chance(0.2) } }),
  ],
  'policy changes': [
    2,
    (sim) => setPolicy(sim, sim.rng.pick(['quick', 'plain']), sim.rng.pick(['3s', '20s', 'never', undefined])),
  ],
  'class is deleted': [1, withSome('storageclasses', ({ api }, _class, name) => api.delete('storageclasses', name))],

  'claims arrive': [
    2,
    ({ api, rng }) => {
      for (let count = rng.between(1, 3); count > 0; count--) {
        const named = rng.chance(0.25)
          ? rng.pick(api.list(PV).filter(({ spec }) => spec.storageClassName === 'pool'))
          : undefined;
        api.create(PVC, o.claimObject(`c${api.version}`, POOL, named && o.nameOf(named)));
      }
    },
  ],
  'bound pair is restored while a watch is late': [
    1,
    withReplica((sim, { network }) => {
      const disk = sim.world.addDisk({ className: 'plain' });
      network.stall(sim.rng.pick([PV, PVC]), sim.rng.between(500, 5000));
      addBoundPair(sim, disk.id, disk);
    }),
  ],
  'volumes arrive': [
    2,
    ({ api, rng, world }) => {
      for (let count = rng.between(1, 2); count > 0; count--) {
        const disk = world.addDisk(POOL);
        api.create(PV, o.volumeObject(disk.id, disk));
      }
    },
  ],
  'claim is force-removed': [
    1,
    withSome(PVC, (sim, claim, key) => {
      tamperWith(sim, sim.api.get(PV, claim.spec.volumeName));
      sim.api.delete(PVC, key);
      if (sim.rng.chance(0.4))
        sim.later(3000, () => sim.api.get(PVC, key) ?? sim.api.create(PVC, o.claimObject(o.nameOf(claim), POOL)));
    }),
  ],
  'volume is force-removed': [
    1,
    withSome(PV, (sim, volume, name) => {
      const disk = sim.world.disks.get(o.diskOf(volume));
      tamperWith(sim, volume);
      sim.api.delete(PV, name);
      const makeAgain = () => {
        const annotations = disk.size > disk.fileSystem ? { [o.PRE_RESIZE]: `${disk.fileSystem}Gi` } : undefined;
        if (!sim.api.get(PV, name)) sim.api.create(PV, o.volumeObject(name, disk, { annotations }));
      };
      if (sim.rng.chance(0.6)) sim.later(6000, makeAgain);
    }),
  ],
  'volume grows': [
    3,
    withSome(PV, ({ api, world, settings }, volume, name) => {
      const disk = world.disks.get(o.diskOf(volume));
      if (settings.resizer) {
        const key = volume.spec.claimRef && keyOf({ metadata: volume.spec.claimRef });
        if (world.diskOfClaim(key) !== disk || disk.source.csi?.driver !== DRIVER) return;
        const storage = `${o.gibibytes(api.get(PVC, key).spec.resources.requests) + 1}Gi`;
        return void api.patch(PVC, key, { spec: { resources: { requests: { storage } } } });
      }
      const metadata = { annotations: { [o.PRE_RESIZE]: `${disk.fileSystem}Gi` } };
      api.patch(PV, name, { metadata, spec: { capacity: { storage: `${++disk.size}Gi` } } });
    }),
  ],

  'watch is delayed': [
    6,
    withReplica(({ rng }, { network }) => network.stall(rng.pick(WATCHED), rng.between(500, 15_000))),
  ],
  'watch gets 410': [2, withReplica(({ rng }, { network }) => network.expire(rng.pick(WATCHED)))],
  'history is compacted': [1, ({ api }) => (api.compacted = api.version)],
  'connection drops': [1, withReplica(({ rng }, { network }) => network.disconnect(rng.delay(20_000)))],
  'API server restarts': [2, restartApiServer],
  'one list lags': [2, withReplica(({ rng }, { network }) => network.lag(rng.pick(WATCHED)))],
  'a right is missing for a while': [
    1,
    (sim) => {
      const plural = sim.settings.resizer ? CLASSES : sim.rng.pick(WATCHED);
      sim.forbiddenUntil[plural] = sim.scheduler.elapsed + sim.rng.between(2000, 20_000);
      // Rights are checked only as a watch opens.
      for (const { network } of sim.replicas) network.expire(plural);
    },
  ],
  'etcd is restored': [
    1,
    ({ api, rng, world, replicas, settings, populatedAt }) => {
      // What the storage did after the snapshot is beyond the controllers, and a resize cannot be undone.
      if (settings.resizer || api.restoredAt > -Infinity) return;
      api.restore(rng.between(populatedAt, api.version));
      for (const { network } of replicas) network.restored(rng.between(100, 5000));
      world.restart();
    },
  ],
  'a spell under upstream': [1, spellUnderUpstream],
  'process is killed': [1, withReplica((_sim, replica) => replica.crash())],
  'process is stopped': [1, withReplica((_sim, replica) => replica.stop())],
  'process is paused': [1, withReplica(({ rng }, replica) => replica.pause(rng.between(1000, 25_000)))],
};
