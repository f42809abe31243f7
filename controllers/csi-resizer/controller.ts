import type { WatchedKind } from '../../pkg/cache/informer.ts';
import type { Driver } from '../../pkg/csi/driver.ts';
import type { AttributesClass } from '../../pkg/model/attributes-class.ts';
import type { Claim } from '../../pkg/model/claim.ts';
import { CsiClaims } from '../../pkg/model/csi-claim.ts';
import { CsiVolumes, sanitizeName } from '../../pkg/model/csi-volume.ts';
import { SETTLED, type Action } from '../../pkg/model/decision.ts';
import { AttributesClasses, Pods } from '../../pkg/model/kinds.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import type { Index } from '../../pkg/model/reader.ts';
import type { Context, Controller } from '../../pkg/runtime/controller.ts';
import type { BackoffPolicy } from '../../pkg/time/backoff.ts';
import { Monitor } from '../../pkg/time/waiting.ts';
import { applyModify } from './apply-modify.ts';
import { applyResize } from './apply-resize.ts';
import { decideModify, type ModifyAction } from './decide-modify.ts';
import { decideResize, type ResizeAction } from './decide-resize.ts';
import type { Resizer } from './resizer.ts';
import type { BoundClaim, ResizerView } from './view.ts';

export interface ResizerOptions {
  readonly timeoutMs: number;
  /** Its cap is also the pause after an infeasible request. */
  readonly backoff: BackoffPolicy;
  readonly workers: number;
  readonly handleInUse: boolean;
  readonly extraModifyMetadata: boolean;
  /** Leaves every change of a claim's VolumeAttributesClass alone. */
  readonly ignoresAttributesClasses?: boolean;
}

/** Many drivers' RBAC roles lack VolumeAttributesClasses, and resizing must go on without them. */
const ClassesIfAllowed: WatchedKind<AttributesClass> = { ...AttributesClasses, mayBeForbidden: true };

const claimsByAttributesClass: Index<Claim> = ({ attributesClass, modifyStatus }) =>
  [attributesClass, modifyStatus?.target ?? ''].filter(Boolean);

/** Lets one action at a time work on a volume, whichever loop it comes from. After a wait it is decided afresh. */
function takingTurns() {
  const busy = new Set<string>();
  const changes = new Monitor();
  return <A extends Action & BoundClaim>(apply: (action: A) => Promise<unknown>) =>
    async (first: A, decideAgain: () => A | undefined): Promise<unknown> => {
      const { name } = first.volume;
      while (busy.has(name)) await changes.until(() => !busy.has(name));
      const action = decideAgain();
      if (action?.kind !== first.kind || action.intent !== first.intent) return;
      busy.add(name);
      try {
        return await apply(action);
      } finally {
        busy.delete(name);
        changes.changed();
      }
    };
}

function start(context: Context, driver: Driver, options: ResizerOptions, modifies: boolean): void {
  const { signal, assertLeading } = context;
  const { timeoutMs, backoff, workers, extraModifyMetadata } = options;
  const resizer: Resizer = {
    context,
    driver,
    extraModifyMetadata,
    call: driver.caller({ timeoutMs, signal, assertLeading }),
    claims: context.cachedClient(CsiClaims),
    volumes: context.cachedClient(CsiVolumes),
    refusals: { resize: new Map(), modify: new Map() },
  };
  const { claims, volumes, refusals } = resizer;
  const pods = options.handleInUse ? context.cachedClient(Pods) : undefined;
  const attributesClasses = modifies ? context.cachedClient(ClassesIfAllowed) : undefined;
  const readers = { claims, volumes, pods, attributesClasses, refusals, infeasibleRetryMs: backoff.maxMs };
  const view = (): ResizerView => ({
    ...readers,
    driver: driver.name,
    capabilities: driver.capabilities,
    classesForbidden: attributesClasses?.forbidden,
  });
  const inTurn = takingTurns();
  const resizing = context.loop<ResizeAction>({
    name: `${driver.name}-pvc`,
    workers,
    backoff,
    decide: (key, now) => decideResize(view(), key, now),
    apply: inTurn((action) => applyResize(resizer, action)),
  });
  const modifying = context.loop<ModifyAction>({
    name: `${driver.name}-modify-pvc`,
    workers,
    backoff,
    decide: (key, now) => (options.ignoresAttributesClasses ? SETTLED : decideModify(view(), key, now)),
    apply: inTurn((action) => applyModify(resizer, action)),
  });
  const loops = [resizing, modifying];

  claims.onChange((claim, _before, after) => {
    if (!after) for (const table of Object.values(refusals)) table.delete(claim.uid);
    for (const loop of loops) loop.add(keyOf(claim));
  });
  volumes.onChange((_volume, before, after) => {
    for (const claimRef of [before?.claimRef, after?.claimRef])
      if (claimRef) for (const loop of loops) loop.add(keyOf(claimRef));
  });
  pods?.onChange((pod) => {
    for (const key of pod.claims) if (refusals.resize.has(claims.get(key)?.uid ?? '')) resizing.add(key);
  });
  attributesClasses?.onChange(({ name }) => {
    for (const claim of claims.by(claimsByAttributesClass, name)) modifying.add(keyOf(claim));
  });
  driver.onReturn(signal, () => {
    for (const key of claims.keys()) for (const loop of loops) loop.retryNow(key);
  });
  for (const loop of loops) loop.addBacklog(claims.keys());
}

/** `expand` with a driver: does the job of the external-resizer sidecar, under its Lease. */
export function csiResizer(driver: Driver, options: ResizerOptions): Controller {
  // A driver that cannot modify volumes is often not allowed to read their classes.
  const modifies = !options.ignoresAttributesClasses && driver.capabilities.controller.has('MODIFY_VOLUME');
  return {
    name: 'expand',
    leaseName: `external-resizer-${sanitizeName(driver.name)}`.toLowerCase(),
    // EBS's volume modifier works only while this Lease's holder is the name of its own pod.
    holdsLeaseAsHost: driver.name === 'ebs.csi.aws.com',
    eventSource: `external-resizer ${driver.name}`,
    watches: [CsiClaims, CsiVolumes, ...(options.handleInUse ? [Pods] : []), ...(modifies ? [ClassesIfAllowed] : [])],
    start: (context) => start(context, driver, options, modifies),
  };
}
