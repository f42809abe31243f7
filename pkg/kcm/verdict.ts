import { formatTime } from '../model/meta.ts';
import type { WireLease } from '../model/wire.ts';
import { isEnabledBy } from './controllers-flag.ts';
import type { Exclusive } from './names.ts';

export interface Write {
  readonly at: number;
  /** Such as `the status of volume x`. */
  readonly what: string;
}

/** All that the API shows of kube-controller-manager's volume controllers. */
export interface Evidence {
  /** The `--controllers` items of each of its pods. A managed cluster shows none. */
  readonly instances: readonly { readonly pod: string; readonly items: readonly string[] }[];
  readonly lease?: WireLease;
  /** When its present leader took the Lease, if it has one. */
  readonly leaderSince: number | undefined;
  /** The latest write to each controller's fields, by it and by us. */
  readonly theirs: Partial<Record<Exclusive, Write>>;
  readonly ours: Partial<Record<Exclusive, Write>>;
  /** When the chart's admission policy against each controller was bound. */
  readonly interlockedSince?: Partial<Record<Exclusive, number>>;
}

export interface Verdict {
  /** `likely` rests on a recent write by a process that may have ended since. */
  readonly state: 'on' | 'likely' | 'off' | 'unknown';
  readonly why: string;
}

const RECENT_MS = 600_000;
/** A new policy is not enforced at once. */
const POLICY_DELAY_MS = 5000;

export function verdictOn(name: Exclusive, evidence: Evidence, now: number): Verdict {
  const { instances, leaderSince, theirs, ours, interlockedSince } = evidence;
  const since = interlockedSince?.[name];
  if (since !== undefined && (theirs[name]?.at ?? 0) <= since + POLICY_DELAY_MS)
    return { state: 'off', why: 'an admission policy refuses its writes' };
  // A standby counts too: it takes over with its own flags.
  const enabling = instances.find(({ items }) => isEnabledBy(items, name));
  if (enabling) return { state: 'on', why: `pod ${enabling.pod} does not switch it off` };
  const write = theirs[name];
  const wrote = write ? `it wrote ${write.what} at ${formatTime(write.at)}` : '';
  // A change of flags takes a restart, and a restarted process takes the Lease anew.
  if (write && leaderSince !== undefined && write.at > leaderSince)
    return { state: 'on', why: `${wrote}, under its present leader` };
  if (instances.length) return { state: 'off', why: 'the flags of its pods switch it off' };
  if (write && leaderSince === undefined && now - write.at < RECENT_MS && write.at > (ours[name]?.at ?? 0))
    return { state: 'likely', why: wrote };
  return { state: 'unknown', why: 'none of its pods is visible, and no write shows it at work' };
}
