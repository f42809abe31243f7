import type { Driver } from '../pkg/csi/driver.ts';
import { UPSTREAM_NAMES } from '../pkg/kcm/names.ts';
import { withTwoWritersAlarm } from '../pkg/kcm/two-writers.ts';
import type { DetachOptions } from '../pkg/model/detach-policy.ts';
import type { Controller } from '../pkg/runtime/controller.ts';
import { attachDetach } from './attach-detach/controller.ts';
import { csiAttacher, type AttacherOptions } from './csi-attacher/controller.ts';
import { csiResizer, type ResizerOptions } from './csi-resizer/controller.ts';
import { ephemeralVolume } from './ephemeral-volume/controller.ts';
import { expandHandOff } from './expand/controller.ts';
import { failover } from './failover/controller.ts';
import { pvcProtection, pvProtection, vacProtection, type ClaimProtectionOptions } from './protection/controller.ts';
import { pvBinder, type BinderSettings } from './pv-binder/controller.ts';
import { volumeManager, type VolumeManagerOptions } from './volume-manager/controller.ts';

/** What the command line says about each controller. */
export interface Settings {
  readonly attachDetach: DetachOptions;
  readonly binder: BinderSettings;
  readonly attacher: AttacherOptions;
  readonly resizer: ResizerOptions;
  readonly claimProtection: ClaimProtectionOptions;
}

/** The node that this process serves, and the way to stop the process if it must not. */
export interface NodeSettings {
  readonly options: VolumeManagerOptions;
  readonly refuse: (why: Error) => void;
}

export type Registration = {
  readonly name: string;
  /** kube-controller-manager's names for it, which `--controllers` takes too. */
  readonly upstream?: readonly string[];
  readonly byDefault?: true;
} & (
  | { readonly needs: 'api'; create(settings: Settings): Controller | Controller[] }
  /** A sidecar of a CSI driver. `usesDriverTo` tells which of the driver's capabilities to ask for. */
  | {
      readonly needs: 'driver';
      readonly usesDriverTo: 'attach' | 'expand';
      create(settings: Settings, driver: Driver): Controller;
    }
  | { readonly needs: 'node'; readonly usesDriverTo: 'mount'; create(node: NodeSettings, driver: Driver): Controller }
);

/** A controller that kube-controller-manager has too. It needs nothing but the API server. */
const core = (
  name: keyof typeof UPSTREAM_NAMES,
  create: (settings: Settings) => Controller,
  companions: (settings: Settings) => Controller[] = () => [],
): Registration => ({
  name,
  upstream: UPSTREAM_NAMES[name],
  needs: 'api',
  create: (settings) => [withTwoWritersAlarm(create(settings)), ...companions(settings)],
});

/** It needs attach-detach to share its settings, so it runs in that process and cannot be selected by itself. */
const failoverIfEnabled = ({ attachDetach }: Settings): Controller[] =>
  attachDetach.failsOver ? [failover(attachDetach)] : [];

/** Where two rows share a name, the one that needs a driver runs if there is a driver. */
export const REGISTRY: readonly Registration[] = [
  { ...core('attach-detach', (settings) => attachDetach(settings.attachDetach), failoverIfEnabled), byDefault: true },
  { ...core('pv-binder', (settings) => pvBinder(settings.binder)), byDefault: true },
  { ...core('expand', () => expandHandOff), byDefault: true },
  core('pvc-protection', (settings) => pvcProtection(settings.claimProtection)),
  core('pv-protection', () => pvProtection),
  core('vac-protection', () => vacProtection),
  core('ephemeral-volume', () => ephemeralVolume),
  {
    name: 'expand',
    needs: 'driver',
    usesDriverTo: 'expand',
    create: ({ resizer }, driver) => csiResizer(driver, resizer),
  },
  {
    name: 'csi-attacher',
    needs: 'driver',
    usesDriverTo: 'attach',
    create: ({ attacher }, driver) => csiAttacher(driver, attacher),
  },
  {
    name: 'volume-manager',
    needs: 'node',
    usesDriverTo: 'mount',
    create: (node, driver) => volumeManager(driver, node.options, node.refuse),
  },
];
