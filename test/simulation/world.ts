import { keyOf, timestamp } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';

export const DRIVER = 'disk.example.com';
/** The driver whose CSIDriver object is created and deleted during a run. */
export const FICKLE_DRIVER = 'fickle.example.com';
export const POLICIES = { quick: '6s', never: 'never', unreadable: 'soon', plain: undefined };

/** The cluster around the controllers: the storage itself, and the kubelets, attacher and provisioner that serve it. */
export class World {
  /** By unique volume name. A disk is `pristine` while its way from claim to volume has never changed. */
  disks = new Map();
  /** By Node name. `mounts` holds, by pod UID, the disks that the pod has mounted. */
  machines = new Map();
  /** By pod UID: every disk that the pod ever mounted. */
  mounted = new Map();
  #sim;
  #due = new Set();

  constructor(sim) {
    this.#sim = sim;
    sim.api.onChange((change) => this.#react(change));
  }

  addDisk({ className, type = 'single' }) {
    const id = `d${this.disks.size}`;
    const source =
      type === 'iscsi'
        ? { iscsi: { targetPortal: 'san', iqn: id, lun: 0 } }
        : { csi: { driver: type === 'fickle' ? FICKLE_DRIVER : DRIVER, volumeHandle: id } };
    const accessModes = [type === 'shared' ? 'ReadWriteMany' : 'ReadWriteOnce'];
    const name = o.diskOf({ spec: source });
    const disk = { id, name, type, source, className, accessModes, size: 1, fileSystem: 1, pristine: false };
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
    const { api, scheduler } = this.#sim;
    const machine = this.machines.get(name) ?? { mounts: new Map(), wants: new Map() };
    this.machines.set(name, Object.assign(machine, { alive }));
    const conditions = [
      { type: 'Ready', status: alive ? 'True' : 'Unknown', lastTransitionTime: timestamp(scheduler.now()) },
    ];
    const node = api.get('nodes', name);
    if (node && o.isReady(node) !== alive) api.patch('nodes', name, { status: { conditions } }, 'status');
    if (!node && alive) api.create('nodes', o.nodeObject(name, conditions, this.#disksInUse(machine)));
  }

  isMounted(disk, nodeName) {
    return [...this.machines.get(nodeName).mounts.values()].some((disks) => disks.has(disk));
  }

  #react({ plural, key, last }) {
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
    const { api } = this.#sim;
    const machine = this.machines.get(name);
    const node = api.get('nodes', name);
    if (!machine.alive || !node) return;
    const pods = this.podsOn(name);
    const running = pods.filter((pod) => !o.isDeleting(pod) && pod.status.phase !== 'Succeeded');
    for (const uid of machine.mounts.keys())
      if (!running.some(({ metadata }) => metadata.uid === uid)) machine.mounts.delete(uid);
    for (const pod of pods.filter(o.isDeleting)) api.delete('pods', keyOf(pod), { gracePeriodSeconds: 0 });
    const disksOf = (pod) => o.claimKeysOf(pod).flatMap((key) => this.diskOfClaim(key) ?? []);
    const wanted = (pod) =>
      new Set(pod.status.phase === 'Running' ? [] : disksOf(pod).filter((disk) => this.needsAttach(disk)));
    machine.wants = new Map(running.map((pod) => [pod, wanted(pod)]));
    const volumesInUse = this.#disksInUse(machine);
    if (volumesInUse.join() !== o.inUse(node).join())
      return api.patch('nodes', name, { status: { volumesInUse } }, 'status');

    const isThere = (disk) =>
      o.listed(node).includes(disk.name) &&
      (!disk.source.csi || o.isAttached(api.get(VA, o.attachmentNameOf(disk, name))));
    for (const [pod, disks] of machine.wants) {
      if (disks.size < pod.spec.volumes.length || ![...disks].every(isThere)) continue;
      machine.mounts.set(pod.metadata.uid, disks);
      this.mounted.set(pod.metadata.uid, disks);
      this.#sim.count('mount');
      const status = { phase: 'Running', containerStatuses: [{ name: 'app', state: { running: {} } }] };
      api.patch('pods', keyOf(pod), { status }, 'status');
    }
    return undefined;
  }

  #attacher(name) {
    const { api, rng, faults, count } = this.#sim;
    const attachment = api.get(VA, name);
    if (!attachment || o.isAttached(attachment)) return;
    const deleting = o.isDeleting(attachment);
    if (!deleting && !attachment.metadata.finalizers) {
      api.patch(VA, name, { metadata: { finalizers: ['external-attacher/simulated'] } });
    } else if (
      rng.chance(faults.driverRate) ||
      (deleting && faults.stuckDetach && !this.machines.get(attachment.spec.nodeName).alive)
    ) {
      count('driver error');
      api.patch(
        VA,
        name,
        { status: { [deleting ? 'detachError' : 'attachError']: { message: 'backend timeout' } } },
        'status',
      );
      this.#soon(name, () => this.#attacher(name), 1000);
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
