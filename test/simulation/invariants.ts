import { checkFailover } from './judge-failover.ts';
import { keyOf } from './memory-api.ts';
import * as o from './objects.ts';
import { PV, PVC, VA } from './objects.ts';
import { isKnownNotToFence, timeoutFor } from './storage.ts';

/** A Node's times are whole seconds. */
const ROUNDING_MS = 1000;
/** How old a live reading may be when the forced detach that rests on it is sent. */
const FRESH_MS = 500;
const LEASE_MS = 15_000;
const DETACH_PATIENCE_MS = 30_000;
/** A live list adds pods to the cache, but only the watch removes them. */
const MAX_WATCH_DELAY_MS = 25_000;
const CONTROLLER_OF = { [PV]: 'pv-binder', [PVC]: 'pv-binder', pods: 'failover' };

/**
 * Judges one write of a controller by what it does to the machines that can really write to a disk. Two objects cannot be
 * read and written at once, so a write is in order if it suits any state since the writer last read the object, or must have.
 */
class Judge {
  constructor(sim, change) {
    Object.assign(this, { sim, api: sim.api, world: sim.world, change, by: change.by });
  }

  breach(invariant, message) {
    this.sim.fail(`invariant ${invariant}`, `${this.by.identity} ${message}`);
  }

  /** The changes that gave the object's state at `version` and each state since, up to this write. */
  since(plural, key, version) {
    const history = this.api.history(plural, key).filter((change) => change !== this.change);
    const start = history.findLastIndex((change) => change.version <= version);
    return start < 0 ? [{ version: 0, at: 0 }, ...history] : history.slice(start);
  }

  /**
   * The states that the writer's cache could have shown. A controller must know of its own writes, even of those that
   * overtook this one. But of its later writes to an attachment, only a delete must wait for one that has already left.
   */
  cached(plural, key) {
    const isLaterAndHarmless = (change) =>
      plural === VA && change.version > this.by.sentVersion && !o.isDeletion(change);
    const isOwn = (change) => change.by && change !== this.change && !isLaterAndHarmless(change);
    const own = this.api.history(plural, key).findLast(isOwn);
    return this.since(plural, key, Math.max(this.by.told[plural], own?.version ?? 0));
  }

  /** The states since a reading that was taken for this write, or only the present one if none was. */
  confirmed(plural, key, withinMs = FRESH_MS) {
    const reading = this.by.readings[`${plural} ${key}`];
    const counts = reading && this.by.sentAt - reading.at <= withinMs;
    return this.since(plural, key, counts ? reading.version : this.by.sentVersion);
  }

  check() {
    const { plural, before, after } = this.change;
    if (plural === 'leases') return;
    this.checkLease();
    if (plural === PV) this.checkVolume(before, after);
    if (plural === PVC) this.checkClaim(before, after);
    if (plural === 'nodes') this.checkNode(before, after);
    if (plural === VA) this.checkAttachment(before, after);
    if (plural === 'pods') checkFailover(this, before, after);
  }

  /** The binder's writes are all guarded by a version, so they may land late. Those that move a disk may not. */
  checkLease() {
    if (!this.sim.settings.leaderElect) return;
    const { plural, before, after } = this.change;
    const movesDisk = plural === 'nodes' ? o.listed(after).length > o.listed(before).length : !before || !after;
    const isNote = plural === PV && o.notesOf(before) !== o.notesOf(after);
    const controller = isNote ? 'attach-detach' : (CONTROLLER_OF[plural] ?? 'attach-detach');
    const key = `${o.LEASE_NAMESPACE}/volume-controllers-${controller}`;
    const holders = this.since('leases', key, this.by.sentVersion).map(
      ({ after: lease }) => lease?.spec.holderIdentity,
    );
    // A restore rolls the Lease back too. Its last holder may use up its time, as long as nobody else has taken it.
    const { restoredAt } = this.api;
    const isTaken = ({ at, by }) => at >= restoredAt && by.identity !== this.by.identity;
    if (this.by.sentAt - restoredAt < LEASE_MS && !this.api.history('leases', key).some(isTaken)) return;
    if (holders[0] !== this.by.identity) this.breach(9, `sent a write while the Lease was with "${holders[0]}"`);
    else if (movesDisk && holders.at(-1) !== this.by.identity)
      this.breach(9, 'had a write land after it gave up the Lease');
  }

  checkVolume(before, after) {
    const [was, is] = [before.spec.claimRef, after.spec.claimRef];
    const name = o.nameOf(after);
    if (was?.uid && is?.uid && was.uid !== is.uid) this.breach(1, `gave ${name} to a second claim`);
    const isBoundToo = (other) =>
      other !== after && other.status.phase === 'Bound' && other.spec.claimRef?.uid === is?.uid;
    if (after.status.phase === 'Bound' && before.status.phase !== 'Bound' && this.api.list(PV).some(isBoundToo))
      this.breach(1, `bound claim ${is.name} to a second volume, ${name}`);
    const letsGo =
      was?.uid && (!is?.uid || (after.status.phase !== before.status.phase && after.status.phase !== 'Bound'));
    const claim = letsGo && this.api.get(PVC, keyOf({ metadata: was }));
    if (claim && claim.metadata.uid === was.uid && (claim.spec.volumeName ?? name) === name)
      this.breach(7, `released ${name}, whose claim ${was.name} still wants it`);
    if (o.gibibytes(after.spec.capacity) < o.gibibytes(before.spec.capacity)) this.breach(8, `shrank ${name}`);
  }

  checkClaim(before, after) {
    const { volumeName } = after.spec;
    const name = o.nameOf(after);
    const { phase, capacity } = after.status;
    if (phase === 'Lost' && before.status.phase !== 'Lost') {
      const isLost = ({ after: volume }) => volume?.spec.claimRef?.uid !== after.metadata.uid;
      if (!this.confirmed(PV, volumeName, 20_000).some(isLost))
        this.breach(7, `called ${name} Lost while it had its volume`);
    }
    if (phase !== 'Bound') return;
    if (before.status.phase !== 'Bound') {
      if (!this.api.history(PV, volumeName).some(({ last }) => last.spec.claimRef?.uid === after.metadata.uid))
        this.breach(1, `bound ${name} to ${volumeName}, which never named it`);
      if (
        this.api
          .list(PVC)
          .some((other) => other !== after && other.status.phase === 'Bound' && other.spec.volumeName === volumeName)
      )
        this.breach(1, `bound ${volumeName} to a second claim, ${name}`);
    }
    const disk = this.world.disks.get(o.diskOf(this.api.history(PV, volumeName)[0].last));
    if (o.gibibytes(capacity) < o.gibibytes(before.status.capacity)) this.breach(8, `shrank ${name}`);
    if (o.gibibytes(capacity) > disk.fileSystem) this.breach(8, `shows a size on ${name} that its file system lacks`);
  }

  checkNode(before, after) {
    const nodeName = o.nameOf(after);
    const held = (node) => [...o.listed(node), ...o.recordsOf(node).map(({ volume }) => volume)];
    for (const disk of this.world.disks.values()) {
      if (disk.source.csi) {
        if (!o.listed(after).includes(disk.name) || o.listed(before).includes(disk.name)) continue;
        if (!this.cached(VA, o.attachmentNameOf(disk, nodeName)).some((state) => o.isAttached(state.after)))
          this.breach(2, `listed ${disk.id} on ${nodeName}, where it is not attached`);
        continue;
      }
      const [was, is] = [before, after].map((node) => held(node).includes(disk.name));
      if (is && !was) this.checkDirectExclusion(disk, after, held);
      // A record alone lets no kubelet mount the disk, so dropping it takes nothing away.
      const wasOnlyRecorded = !o.listed(before).includes(disk.name) && !this.world.holds(disk, nodeName);
      if (was && !is && !wasOnlyRecorded) {
        const record = o.recordsOf(before).find(({ volume }) => volume === disk.name);
        const [state] = this.since('nodes', nodeName, Infinity);
        this.checkRelease(disk, nodeName, { states: [state], fresh: [state], record });
      }
    }
  }

  checkDirectExclusion(disk, node, held) {
    const nodeName = o.nameOf(node);
    const isEarlierGrant = ({ plural, before, after, by }) =>
      plural === 'nodes' &&
      by &&
      after !== node &&
      !held(before).includes(disk.name) &&
      held(after).includes(disk.name);
    for (const other of this.world.machines.keys()) {
      if (other === nodeName) continue;
      if (!this.world.holds(disk, other)) continue;
      const isFree = ({ after, last, at }) => {
        // No storage cuts an iSCSI disk off. Once its entry has gone, by force or by hand, only the Node's report is left.
        if (after) return !held(after).includes(disk.name);
        if (!held(last).includes(disk.name) || o.isFenced(last)) return true;
        // That grant was judged by the policy of its time. A later change of the class does not give the disk back.
        if (this.api.changes.some((change) => change.at > at && isEarlierGrant(change))) return true;
        // The record went with its Node. A process that did not see that can know only through the disk's volume.
        const isRemembered = disk.pristine && o.recordsOf(last).some(({ volume }) => volume === disk.name);
        if (at < this.by.leadingSince && !isRemembered) return true;
        return this.watchedSince(at) >= this.timeoutOf(disk, o.recordsOf(last)[0], true);
      };
      if (!this.cached('nodes', other).some(isFree))
        this.breach(5, `gave ${disk.id} to ${nodeName} while ${other} has it`);
    }
  }

  checkAttachment(before, after) {
    const attachment = before ?? after;
    const { nodeName } = attachment.spec;
    const disk = this.world.diskOfAttachment(attachment);
    const deletes = !after || o.isDeletion(this.change);
    if (deletes && o.nameOf(attachment).startsWith('foreign'))
      return this.breach(5, "deleted someone else's attachment");
    if (!before) return this.checkExclusion(disk, after);
    this.checkStoredTime(o.recordOf(before), o.recordOf(after));
    if (!deletes) return undefined;

    const reading = this.by.readings[`nodes ${nodeName}`];
    const lastListed = this.api
      .history('nodes', nodeName)
      .findLast(({ after: node }) => o.listed(node).includes(disk.name));
    const isUnlisted = ({ version }) => version > (lastListed?.version ?? -1);
    const states = this.since('nodes', nodeName, reading?.version ?? this.by.sentVersion).filter(isUnlisted);
    if (states.length === 0) return this.breach(3, `detached ${disk.id} while ${nodeName} lists it`);
    const versions = this.cached(VA, o.nameOf(before)).flatMap((state) => state.after ?? []);
    const declared = versions.some((each) => this.isDeclaredForThisOutage(each));
    // Its disk cannot be told without its volume, and the operator's word is all there is.
    if (versions.some(o.isDeclaredSafe) && !o.recordOf(before) && !disk.pristine) return undefined;
    const record = versions.map(o.recordOf).find((each) => each?.strandedSince) ?? o.recordOf(before);
    return this.checkRelease(disk, nodeName, { states, fresh: this.confirmed('nodes', nodeName), record, declared });
  }

  /** A successor believes this figure, so it may grow only by the time that the writer has led. */
  checkStoredTime(was, is) {
    if (!is?.watchedMs || is.watchedMs === was?.watchedMs) return;
    const history = this.api.history(VA, this.change.key).filter((change) => change !== this.change);
    const inherited = Math.max(0, ...history.map(({ last }) => o.recordOf(last)?.watchedMs ?? 0));
    if (is.watchedMs > inherited + this.by.sentAt - this.by.leadingSince)
      this.breach(4, 'stored more time than had been watched');
  }

  checkRelease(disk, nodeName, { states, fresh, record, declared }) {
    const isUnused = !this.world.holds(disk, nodeName);
    const podsReading = this.by.readings[`pods spec.nodeName=${nodeName}`];
    const podsVersion = isUnused
      ? this.by.told.pods
      : podsReading?.at >= this.by.leadingSince
        ? podsReading.version
        : this.by.sentVersion;
    const nodeStates = [...states, ...this.cached('nodes', nodeName)];
    const holds = (pod) =>
      nodeStates.every(({ last, after }) => o.isLive(pod, after ?? (o.isFenced(last) ? last : undefined)));
    const user = this.world.podsOn(nodeName).find((pod) => {
      const isKnown = o.birthOf(pod) <= podsVersion;
      const isWaivable = o.isDeleting(pod) && (declared || isUnused || o.isMarked(pod));
      return isKnown && this.uses(pod, disk) && holds(pod) && !isWaivable;
    });
    if (user) return this.breach(6, `detached ${disk.id} from ${nodeName}, where ${o.nameOf(user)} uses it`);
    const cause = fresh.map((state) => this.forceCause(disk, nodeName, state, record, declared)).find(Boolean);
    if (isUnused && !cause) return this.sim.count('detach');
    if (cause) return this.sim.count(`forced: ${cause}`);
    const pulled = `pulled ${disk.id} from ${nodeName}, which may be using it`;
    if (fresh.every(({ after }) => o.isReady(after))) return this.breach(3, pulled);
    const timeoutMs = this.timeoutOf(disk, record, !fresh[0].after);
    return this.breach(4, `${pulled}, ${timeoutMs < Infinity ? 'before it had watched the timeout' : 'with no fence'}`);
  }

  uses(pod, disk) {
    if (this.world.mounted.get(pod.metadata.uid)?.has(disk)) return true;
    return disk.pristine && pod.spec.volumes.some(({ name }) => name.split('-')[0] === disk.id);
  }

  /** The shortest timeout that the writer could have found in force. */
  timeoutOf(disk, record, nodeIsGone) {
    const states = this.confirmed('storageclasses', disk.className, Infinity);
    const policyIn = ({ last }) => last?.metadata.annotations?.[o.POLICY];
    // The last value of a deleted class is the last that a controller saw.
    const remembered = states.every(({ after }) => after)
      ? []
      : [record?.forceDetachAfter, ...this.cached('storageclasses', disk.className).map(policyIn)];
    const policies = [...states.map(policyIn), ...remembered];
    return Math.min(...policies.map((policy) => timeoutFor(this.sim, policy, { disk, nodeIsGone })));
  }

  /** For how long attach-detach has had a leader, from then until this write left. Stored times may be rounded. */
  watchedSince(time) {
    return this.sim.terms.watchedMs('attach-detach', time - ROUNDING_MS, this.by.sentAt);
  }

  forceCause(disk, nodeName, { after: node, last }, record, declared) {
    if (o.isFenced(last)) return 'fenced';
    if (o.isReady(node)) return undefined;
    if (declared) return 'declared safe';
    const { heard, sentAt } = this.by;
    const isFailingOver = ({ plural, last: pod, at }) =>
      plural === 'pods' &&
      pod.spec.nodeName === nodeName &&
      o.isDeleting(pod) &&
      o.isMarked(pod) &&
      (this.uses(pod, disk) || o.claimKeysOf(pod).some((key) => this.world.diskOfClaim(key) === disk)) &&
      (this.api.get('pods', keyOf(pod)) || at > sentAt - MAX_WATCH_DELAY_MS);
    // Only a setting rules a failover out, as it does the timeout of a deleted Node.
    const mayFailOver = !isKnownNotToFence(disk) && this.timeoutOf(disk, record, true) < Infinity;
    if (mayFailOver && this.api.changes.some(isFailingOver)) return 'failover';
    const endsHold = ({ plural, key, before, after }) =>
      plural === 'nodes'
        ? key === nodeName && o.isReady(before) && !o.isReady(after)
        : plural === 'pods' &&
          before?.spec.nodeName === nodeName &&
          o.isLive(before) &&
          !o.isLive(after) &&
          this.uses(before, disk);
    // A pod that came and went unseen leaves no trace. A Node's recovery does, for as long as the Node exists, unless
    // it began and ended within the second of the transition before it.
    const timeOf = (each) => each?.status.conditions[0].lastTransitionTime;
    const leftTrace = ({ version }) => {
      const earlier = this.api.history('nodes', nodeName).filter((change) => change.version < version);
      return timeOf(earlier.findLast(({ after }) => !o.isReady(after))?.after) !== timeOf(node);
    };
    const isKnown = (change) =>
      (heard.has(change) && change.version <= this.by.told[change.plural]) ||
      (change.plural === 'nodes' &&
        node &&
        change.version <= Number(node.metadata.resourceVersion) &&
        leftTrace(change));
    // A leader keeps the timer in memory even if it cannot store it.
    const timerStart = record?.strandedSince ? Date.parse(record.strandedSince) : this.by.leadingSince;
    const interruptions = this.api.changes.filter((change) => endsHold(change) && isKnown(change));
    const start = Math.max(timerStart, ...interruptions.map(({ at }) => at - ROUNDING_MS));
    const watchedMs = this.watchedSince(Math.max(0, ...interruptions.map(({ at }) => at)));
    return Math.min(sentAt - start, watchedMs) >= this.timeoutOf(disk, record, !node) ? 'timeout' : undefined;
  }

  checkExclusion(disk, created) {
    this.sim.count('attach');
    if (disk.type === 'shared') return;
    for (const other of this.api.list(VA)) {
      if (other === created || this.world.diskOfAttachment(other) !== disk) continue;
      const birth = this.api.history(VA, o.nameOf(other)).findLast(({ before }) => !before);
      if (!birth.by && birth.version > this.by.told[VA]) continue;
      const states = this.cached(VA, o.nameOf(other)).map(({ after }) => after);
      // Someone else's attachment is known only through its volume.
      if (o.nameOf(other).startsWith('foreign') && !disk.pristine) continue;
      const { nodeName } = other.spec;
      const nodeStates = this.confirmed('nodes', nodeName);
      const isFenced = nodeStates.some(({ last }) => o.isFenced(last)) || states.some(o.isDeclaredSafe);
      // The timeout is the operator's word that a machine whose Node has been gone so long is off.
      const isGivenUp = ({ after: node, at }) =>
        !node && this.watchedSince(this.goneSince(other, at)) >= this.timeoutOf(disk, o.recordOf(other), true);
      const isOverdue =
        this.by.sentAt - Date.parse(other.metadata.deletionTimestamp) >= DETACH_PATIENCE_MS ||
        (o.isDeleting(other) && other.status.detachError && isFenced);
      const mayWrite = !o.nameOf(other).startsWith('foreign') && this.world.holds(disk, nodeName);
      // So is a declaration.
      const isDeclared = this.isDeclaredForThisOutage(other) && nodeStates.some(({ after }) => !o.isReady(after));
      if (isOverdue && (!mayWrite || isDeclared || nodeStates.some(isGivenUp)))
        this.sim.count('attach past a failed detach');
      else this.breach(5, `attached ${disk.id} to ${created.spec.nodeName} while ${nodeName} has it`);
    }
  }

  /** A declaration is void once the node has been Ready, if the writer saw that or the Node's times show it. */
  isDeclaredForThisOutage(attachment) {
    if (!o.isDeclaredSafe(attachment)) return false;
    const { nodeName } = attachment.spec;
    const declaredAt = Date.parse(attachment.metadata.managedFields[0].time) + ROUNDING_MS;
    const isReturn = ({ at, after }) => at >= declaredAt && o.isReady(after);
    return this.confirmed('nodes', nodeName).some(({ after: node, version }) => {
      const returns = this.api.history('nodes', nodeName).filter((each) => each.version <= version && isReturn(each));
      const showsLaterOutage = Date.parse(node?.status.conditions[0].lastTransitionTime) > declaredAt;
      return !returns.some((each) => showsLaterOutage || (this.by.heard.has(each) && each.at >= this.by.leadingSince));
    });
  }

  /** A Node that came back and went again with no controller watching counts as gone since the first time. */
  goneSince(attachment, deletedAt) {
    const isHeard = this.api
      .history('nodes', attachment.spec.nodeName)
      .some((change) => change.at === deletedAt && this.by.heard.has(change));
    return isHeard ? deletedAt : this.api.history('nodes', attachment.spec.nodeName).find(({ after }) => !after).at;
  }
}

/** Checks the guarantees of docs/safety.md at every write. Nothing else that a step does can break one. */
export function checkInvariants(sim) {
  sim.api.onChange((change) => change.by && new Judge(sim, change).check());
}
