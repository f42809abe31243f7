/** kube-controller-manager's names for the controllers that we replace: today's, then an older one that it still takes. */
export const UPSTREAM_NAMES = {
  'attach-detach': ['persistentvolume-attach-detach-controller', 'attachdetach'],
  'pv-binder': ['persistentvolume-binder-controller', 'persistentvolume-binder'],
  expand: ['persistentvolume-expander-controller', 'persistentvolume-expander'],
  'pvc-protection': ['persistentvolumeclaim-protection-controller', 'pvc-protection'],
  'pv-protection': ['persistentvolume-protection-controller', 'pv-protection'],
  'vac-protection': ['volumeattributesclass-protection-controller'],
  'ephemeral-volume': ['ephemeral-volume-controller', 'ephemeral-volume'],
} as const;

export type Replaced = keyof typeof UPSTREAM_NAMES;
export const hasUpstream = (name: string): name is Replaced => Object.hasOwn(UPSTREAM_NAMES, name);

/** The chart's admission policy, and its binding, that always refuses the built-in controller's writes. */
export const interlockName = (controller: Replaced): string => `volume-controllers-${controller}`;

/** The one that refuses them while a takeover's claim lasts. */
export const takeoverPolicyName = (controller: Replaced): string => `volume-controllers-takeover-${controller}`;
/** On the policies and bindings that stay when their release goes. */
export const OUTLIVES_RELEASE = 'volume-controllers/outlives-release';

/** The controllers that must never run in both programs at once. */
export const EXCLUSIVE_CONTROLLERS = ['attach-detach', 'pv-binder', 'expand'] as const;
export type Exclusive = (typeof EXCLUSIVE_CONTROLLERS)[number];
export const isExclusive = (name: string): name is Exclusive => EXCLUSIVE_CONTROLLERS.some((each) => each === name);
