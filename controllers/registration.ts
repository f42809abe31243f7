import type { Driver, DriverNeed } from '../pkg/csi/driver.ts';
import type { Explainer } from '../pkg/findings/explainer.ts';
import type { Arguments, FlagTable } from '../pkg/flags/flags.ts';
import type { Client } from '../pkg/kube/client.ts';
import type { LeaderSettings } from '../pkg/model/leader-lease.ts';
import type { Controller } from '../pkg/runtime/controller.ts';
import type { Snapshot } from './diagnosis/snapshot.ts';

/** Verbs by `resource.group`. `get` is for a live read: before a destructive step, or after a conflict. */
export type Rights = Readonly<Record<string, readonly Verb[]>>;
type Verb = 'list' | 'watch' | 'get' | 'create' | 'update' | 'patch' | 'delete';

/** A Role, named after its key, in one namespace or in each that one of the controller's chart values lists. */
type Role = { readonly rights: Rights } & ({ readonly namespace: string } | { readonly namespacesFrom: string });

/** A Helm value under `controllers.<name>`. */
interface ChartValue {
  /** Its comment in values.yaml. */
  readonly describe: string;
  readonly default: unknown;
  readonly schema: object;
  /** The flag that it is passed as, unless it is empty. */
  readonly flag?: string;
  /** The value is the text of a file, which the chart mounts. The flag gets its path. */
  readonly asFile?: true;
  /** Values that are passed as another argument instead. */
  readonly except?: Readonly<Record<string, string>>;
}

/** What a controller that serves one node needs besides a driver. */
export interface NodeAgent {
  readonly leaseNamespace: string;
  /** The reason to refuse this node, if there is one. */
  check(client: Client, now: number): Promise<Error | undefined>;
  /** The name under which this process holds its Lease. */
  claimIdentity(): Promise<string>;
  create(driver: Driver, refuse: (why: Error) => void): Controller;
}

interface Row {
  readonly name: string;
  /** One line for docs/flags.md and values.yaml. */
  readonly summary: string;
  readonly flags?: FlagTable;
  readonly explainer?: () => Promise<{ readonly explainer: Explainer<Snapshot> }>;
}

/** It needs only the API server, so the chart can run it. */
export interface ApiRow extends Row {
  readonly needs: 'api';
  /** kube-controller-manager's names for the controller that this one replaces. `--controllers` takes them too. */
  readonly twin?: readonly string[];
  readonly byDefault?: true;
  /** It has no name in `--controllers`: this flag, or the Helm value `<name>.enabled`, adds it to its host's process. */
  readonly companion?: { readonly host: string; readonly flag: string };
  /** In the whole cluster. The chart adds those on the controller's Lease. */
  readonly rights: Rights;
  readonly roles?: Readonly<Record<string, Role>>;
  readonly values?: Readonly<Record<string, ChartValue>>;
  /** The settings that `explain` takes from its Lease. */
  readonly publishes?: readonly (keyof LeaderSettings)[];
  load(args: Arguments): Promise<Controller>;
}

/** It runs in a CSI driver's pod, with the rights that the driver's manifest gives. */
interface SidecarRow extends Row {
  readonly needs: 'driver';
  readonly capabilities: DriverNeed;
  load(args: Arguments): Promise<(driver: Driver) => Controller>;
}

/** It runs on each node, beside a CSI driver's node plugin. */
interface NodeRow extends Row {
  readonly needs: 'node';
  readonly capabilities: DriverNeed;
  load(args: Arguments): Promise<NodeAgent>;
}

/**
 * All that the command line, the chart, the docs and diagnosis know of a controller. Every process loads every
 * registration, so `load` and `explainer` import the controller's own code only when they are called.
 */
export type Registration = ApiRow | SidecarRow | NodeRow;
