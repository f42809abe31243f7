import type { Claim } from '../../pkg/model/claim.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Reader } from '../../pkg/model/reader.ts';
import type { Volume } from '../../pkg/model/volume.ts';
import { fits, FreeVolumes, isFree } from './match.ts';
import { PendingClaims } from './pending-claims.ts';

interface ClaimHooks {
  /** Whether a claim that was bound to this volume before still names it. */
  hasPreviouslyBoundClaim(volumeName: string): boolean;
  wakeClaim(key: string): void;
  /** Wakes the claims whose volumeName is this volume. */
  wakeNamingClaims(volumeName: string): void;
}

/**
 * Matches free volumes with claims while many workers write at once.
 *
 * A volume is assumed to be a claim's from the decision until its write is settled, so no other claim tries for it.
 * A volume that becomes free is offered to the longest-waiting claim that it fits, and passed on if that claim does
 * not take it. A new volume therefore wakes one claim, not all.
 */
export class AssumeCache {
  readonly #volumes: Reader<Volume>;
  readonly #free: FreeVolumes;
  readonly #hooks: ClaimHooks;
  readonly #assumptions = new Map<string, { claimUid: string; claimKey: string }>();
  readonly #assumedByClaim = new Map<string, string>();
  /** Volumes that the API server refused to write. They are a last resort, so that one cannot hold up every claim. */
  readonly #refused = new Set<string>();
  readonly #pending = new PendingClaims();
  readonly #offers = new Map<string, string>();

  constructor(volumes: Reader<Volume>, hooks: ClaimHooks) {
    this.#volumes = volumes;
    this.#free = new FreeVolumes(volumes.values());
    this.#hooks = hooks;
  }

  match(claim: Claim): Volume | undefined {
    const assumed = this.#volumes.get(this.#assumedByClaim.get(keyOf(claim)) ?? '');
    if (assumed && this.assumedFor(assumed) === claim.uid && fits(assumed, claim, 'free')) return assumed;
    const isOpen = ({ name }: Volume): boolean => this.#isOpen(name);
    return (
      this.#free.best(claim, (volume) => isOpen(volume) && !this.#refused.has(volume.name)) ??
      (this.#refused.size ? this.#free.best(claim, isOpen) : undefined)
    );
  }

  assumedFor(volume: Volume): string | undefined {
    return this.#assumptions.get(volume.name)?.claimUid;
  }

  /** Reserves the volume until `unassume`, or until it changes: a write guarded by the old version cannot land then. */
  assume(volume: Volume, claim: Claim): void {
    const claimKey = keyOf(claim);
    const earlier = this.#assumedByClaim.get(claimKey);
    if (earlier !== undefined && earlier !== volume.name) this.unassume(earlier);
    this.#assumptions.set(volume.name, { claimUid: claim.uid, claimKey });
    this.#assumedByClaim.set(claimKey, volume.name);
  }

  unassume(volumeName: string, { refused = false } = {}): void {
    if (!this.#forget(volumeName)) return;
    if (refused) this.#refused.add(volumeName);
    this.#hooks.wakeNamingClaims(volumeName);
    this.offer(volumeName);
  }

  volumeChanged(name: string, before: Volume | undefined, after: Volume | undefined): void {
    this.#free.update(before, after);
    this.#refused.delete(name);
    const assume = this.#assumptions.get(name);
    this.#forget(name);
    if (assume) this.#hooks.wakeClaim(assume.claimKey);
    this.offer(name);
  }

  /** Call after each decision on a claim, with the claim if it still waits for a free volume. */
  claimDecided(key: string, waiting: Claim | undefined, reserving: boolean): void {
    const assumed = this.#assumedByClaim.get(key);
    // The claim is gone or wants another volume, so free this one. If the write still lands, the volume's own loop
    // unbinds it.
    if (assumed !== undefined && !reserving) this.unassume(assumed);
    if (waiting) this.#pending.add(waiting);
    else this.#pending.remove(key);
    const offered = this.#offers.get(key);
    this.#offers.delete(key);
    // Pass the offer on in a microtask. By then this claim has assumed the volume if it takes it, so no second claim
    // wakes.
    if (offered !== undefined) queueMicrotask(() => this.offer(offered));
  }

  /** A recreated volume holds its old claim's data, so no other claim may have it while that one exists. */
  #isOpen(volumeName: string): boolean {
    return !this.#assumptions.has(volumeName) && !this.#hooks.hasPreviouslyBoundClaim(volumeName);
  }

  #forget(volumeName: string): boolean {
    const assume = this.#assumptions.get(volumeName);
    if (assume) this.#assumedByClaim.delete(assume.claimKey);
    return this.#assumptions.delete(volumeName);
  }

  /** For a claim that has a volume, or is gone. */
  forgetClaim(claim: Claim): void {
    this.#pending.forget(claim);
  }

  /** Wakes the longest-waiting claim that the volume fits, if it is free. */
  offer(volumeName: string): void {
    const volume = this.#volumes.get(volumeName);
    if (!volume || !isFree(volume) || !this.#isOpen(volumeName)) return;
    const claim = this.#pending.oldestThatFits(volume);
    if (!claim) return;
    const key = keyOf(claim);
    this.#pending.remove(key);
    this.#offers.set(key, volumeName);
    this.#hooks.wakeClaim(key);
  }
}
