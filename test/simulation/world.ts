import { checkWriters } from './judge-writers.ts';
import { keyOf, timestamp } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';
import { DRIVER, STORAGE } from './storage.ts';

/** Every class but `plain` asks for failover. */
export const FAILOVER_MS = 4000;
export const POLICIES = { quick: '6s', never: 'never', unreadable: 'soon', plain: undefined };

/** The cluster around the controllers: the storage itself, and the kubelets, attacher and provisioner that serve it. */
export class World {
  /** By unique volume name. A disk is `pristine` while its way from claim to volume has never changed. */
  disks = new Map();
  /**
   * By Node name. `mounts` holds, by pod UID, the disks that are mounted. Of those, `detached` have had their detach
   * completed, and to `declaredSafe` an operator has stopped the writes. `skewMs` is how wrong the machine's clock is.
   */
  machines = new Map();
  /** By pod UID: every disk that the pod ever mounted. */
  mounted = new Map();
  /** Nodes from which no detach ever succeeds. */
  undetachable = new Set();
  #sim;
  #due = new Set();

  constructor(sim) {
    this.#sim = sim;
    sim.api.onChange((change) => this.#react(change));
  }

  addDisk({ className, type = 'single', on = 'unknown disk' }) {
    const id = `d${this.disks.size}`;
    const storage = STORAGE[type] ?? STORAGE[on];
    const source = storage.driver
      ? { csi: { driver: storage.driver, volumeHandle: id } }
      : { iscsi: { targetPortal: 'san', iqn: id, lun: 0 } };
    const accessModes = [type === 'shared' ? 'ReadWriteMany' : 'ReadWriteOnce'];
    const name = o.diskOf({ spec: source });
    const disk = { id, name, type, storage, source, className, accessModes, size: 1, fileSystem: 1, pristine: false };
    this.disks.set(name, disk);
    return disk;
  }

  diskOfAttachment({ metadata, spec }) {
    const isIt = (disk) =>
      metadata.name === `foreign-${disk.id}` || o.attachmentNameOf(disk, spec.nodeName) === metadata.name;
    return [...this.disks.values()].find((disk) => disk.source.csi && isIt(disk));
  }

  /** The disk behind a claim, if the claim and its volume are bound. */
  diskOfClaim(claimKey) {
    const claim = this.#sim.api.get(PVC, claimKey);
    const volume = claim?.status.phase === 'Bound' && this.#sim.api.get(PV, claim.spec.volumeName);
    return volume && volume.spec.claimRef?.uid === claim.metadata.uid ? this.disks.get(o.diskOf(volume)) : undefined;
  }

  needsAttach({ source }) {
    return this.#sim.api.get('csidrivers', source.csi?.driver)?.spec.attachRequired ?? true;
  }

  podsOn(nodeName) {
    return this.#sim.api.list('pods').filter(({ spec }) => spec.nodeName === nodeName);
  }

  /** Starts or stops a machine's heartbeat. It keeps its mounts either way, as a partitioned node does. */
  setAlive(name, alive) {
    const { api } = this.#sim;
    const machine = this.machines.get(name) ?? {
      mounts: new Map(),
      wants: new Map(),
      detached: new Set(),
      declaredSafe: new Set(),
      unmounting: new Map(),
      skewMs: 0,
    };
    this.machines.set(name, Object.assign(machine, { alive }));
    const node = api.get('nodes', name);
    if (alive) this.#writeAgain(name, node);
    if (node && o.isReady(node) !== alive) this.setReady(name, alive ? 'True' : 'Unknown');
    if (!node && alive)
      api.create('nodes', o.nodeObject(name, this.#conditions(name, 'True'), this.#disksInUse(machine)));
  }

  setReady(name, status) {
    this.#sim.api.patch('nodes', name, { status: { conditions: this.#conditions(name, status) } }, 'status');
  }

  clockOf(name) {
    return this.#sim.scheduler.now() + this.machines.get(name).skewMs;
  }

  /** The control plane writes Unknown. The kubelet writes the others, by its own clock. */
  #conditions(name, status) {
    const time = status === 'Unknown' ? this.#sim.scheduler.now() : this.clockOf(name);
    return [{ type: 'Ready', status, lastTransitionTime: timestamp(time) }];
  }

  /** On a machine that returns, pods write again to the disks that it still has, whatever was declared meanwhile. */
  #writeAgain(name, node) {
    const { declaredSafe } = this.machines.get(name);
    for (const disk of declaredSafe) if (this.#isThere(disk, node)) declaredSafe.delete(disk);
  }

  #isThere(disk, node) {
    return (
      o.listed(node).includes(disk.name) &&
      (!disk.source.csi || o.isAttached(this.#sim.api.get(VA, o.attachmentNameOf(disk, o.nameOf(node)))))
    );
  }

  /** Whether the machine can really write to the disk, whatever the API objects say. */
  canWrite(disk, nodeName) {
    const { mounts, detached, declaredSafe } = this.machines.get(nodeName);
    const isCutOff = declaredSafe.has(disk) || (disk.storage.fences && detached.has(disk));
    return !isCutOff && [...mounts.values()].some((disks) => disks.has(disk));
  }

  /** Whether the machine can write to the disk, and no detach has been completed under it. */
  holds(disk, nodeName) {
    return this.canWrite(disk, nodeName) && !this.machines.get(nodeName).detached.has(disk);
  }

  writersOf(disk) {
    return [...this.machines.keys()].filter((name) => this.canWrite(disk, name));
  }

  /** After an etcd restore the machines are restarted, and everything looks at the objects anew. */
  restart() {
    const { api } = this.#sim;
    this.mounted.clear();
    for (const name of api.list(VA).map(o.nameOf)) if (name.startsWith('foreign')) api.delete(VA, name);
    for (const [name, machine] of this.machines) {
      machine.mounts.clear();
      this.setAlive(name, machine.alive && !o.isFenced(api.get('nodes', name)));
    }
    for (const plural of ['nodes', VA, PVC])
      for (const last of api.list(plural)) this.#react({ plural, key: keyOf(last), last, after: last });
  }

  #react({ plural, key, last, after }) {
    // Only the end of a detach takes the disk away. An attachment that is merely being deleted still carries writes.
    if (plural === VA && !after && !key.startsWith('foreign'))
      this.machines.get(last.spec.nodeName).detached.add(this.diskOfAttachment(last));
    if (plural === 'nodes') this.#soon(key, () => this.#kubelet(key));
    if (plural === 'pods' || plural === VA) this.#soon(last.spec.nodeName, () => this.#kubelet(last.spec.nodeName));
    if (plural === VA) this.#soon(key, () => this.#attacher(key));
    if (plural !== PVC) return;
    this.#soon(key, () => this.#provisioner(key));
    for (const name of this.machines.keys()) this.#soon(name, () => this.#kubelet(name));
  }

  #soon(actor, step, minimumMs = 0) {
    if (this.#due.has(actor)) return;
    this.#due.add(actor);
    this.#sim.scheduler.after(minimumMs + this.#sim.rng.delay(1500), () => {
      this.#due.delete(actor);
      step();
    });
  }

  #disksInUse({ wants, mounts }) {
    const disks = [...wants.values(), ...mounts.values()].flatMap((set) => [...set]);
    return [...new Set(disks.map(({ name }) => name))].sort();
  }

  /** A kubelet lists a volume in `volumesInUse` first, and mounts it only if it then finds it in `volumesAttached`. */
  #kubelet(name) {
    const { api, scheduler, rng, faults } = this.#sim;
    const machine = this.machines.get(name);
    const node = api.get('nodes', name);
    if (!machine.alive || !node) return;
    const pods = this.podsOn(name);
    const running = pods.filter((pod) => !o.isDeleting(pod) && !o.hasEnded(pod));
    for (const uid of machine.mounts.keys()) {
      if (running.some(({ metadata }) => metadata.uid === uid)) continue;
      if (!machine.unmounting.has(uid))
        machine.unmounting.set(uid, scheduler.elapsed + rng.between(0, faults.unmountMs));
      if (machine.unmounting.get(uid) <= scheduler.elapsed) machine.mounts.delete(uid);
      else this.#soon(name, () => this.#kubelet(name), 1000);
    }
    for (const pod of pods.filter(o.isDeleting)) api.delete('pods', keyOf(pod), { gracePeriodSeconds: 0 });
    const disksOf = (pod) => o.claimKeysOf(pod).flatMap((key) => this.diskOfClaim(key) ?? []);
    const wanted = (pod) =>
      new Set(pod.status.phase === 'Running' ? [] : disksOf(pod).filter((disk) => this.needsAttach(disk)));
    machine.wants = new Map(running.map((pod) => [pod, wanted(pod)]));
    const volumesInUse = this.#disksInUse(machine);
    if (volumesInUse.join() !== o.inUse(node).join())
      return api.patch('nodes', name, { status: { volumesInUse } }, 'status');

    for (const [pod, disks] of machine.wants) {
      if (disks.size < pod.spec.volumes.length || ![...disks].every((disk) => this.#isThere(disk, node))) continue;
      machine.mounts.set(pod.metadata.uid, disks);
      for (const disk of disks) {
        machine.detached.delete(disk);
        machine.declaredSafe.delete(disk);
        checkWriters(this.#sim, disk, name);
      }
      this.mounted.set(pod.metadata.uid, disks);
      this.#sim.count('mount');
      // No scheduler is modelled. It would have placed the pod just now, when its claims were all there.
      const lastTransitionTime = timestamp(scheduler.now());
      const conditions = [
        { type: 'PodScheduled', status: 'True', lastTransitionTime },
        ...(pod.status.conditions ?? []),
      ];
      const status = { phase: 'Running', conditions, containerStatuses: [{ name: 'app', state: { running: {} } }] };
      api.patch('pods', keyOf(pod), { status }, 'status');
    }
    return undefined;
  }

  #attacher(name) {
    const { api, rng, faults, count } = this.#sim;
    const attachment = api.get(VA, name);
    if (!attachment || o.isAttached(attachment)) return;
    const deleting = o.isDeleting(attachment);
    if (!this.diskOfAttachment(attachment).storage.publishes) {
      api.patch(VA, name, { status: { attached: true } }, 'status');
    } else if (!deleting && !attachment.metadata.finalizers) {
      api.patch(VA, name, { metadata: { finalizers: ['external-attacher/simulated'] } });
    } else if (
      rng.chance(faults.driverRate) ||
      (deleting && this.undetachable.has(attachment.spec.nodeName)) ||
      (deleting && faults.stuckDetach && !this.machines.get(attachment.spec.nodeName).alive)
    ) {
      count('driver error');
      api.patch(
        VA,
        name,
        { status: { [deleting ? 'detachError' : 'attachError']: { message: 'backend timeout' } } },
        'status',
      );
      this.#soon(name, () => this.#attacher(name), attachment.status.detachError ? 4000 : 1000);
    } else if (deleting) api.patch(VA, name, { metadata: { finalizers: null } });
    else api.patch(VA, name, { status: { attached: true, attachError: null } }, 'status');
  }

  /** Like external-provisioner, it may finish after the claim has found another volume. */
  #provisioner(key) {
    const { api, scheduler, rng } = this.#sim;
    const claim = api.get(PVC, key);
    if (!claim?.metadata.annotations?.['volume.kubernetes.io/storage-provisioner'] || claim.spec.volumeName) return;
    const { name, namespace, uid } = claim.metadata;
    scheduler.after(rng.delay(3000), () => {
      if (api.history(PV, `pvc-${uid}`).length) return;
      const spec = {
        annotations: { 'pv.kubernetes.io/provisioned-by': DRIVER },
        claimRef: { name, namespace, uid },
        persistentVolumeReclaimPolicy: 'Delete',
      };
      api.create(PV, o.volumeObject(`pvc-${uid}`, this.addDisk({ className: claim.spec.storageClassName }), spec));
    });
  }
}
