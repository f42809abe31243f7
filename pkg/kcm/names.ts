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

/** The chart's admission policy that refuses the built-in controller's writes, and its binding. */
export const interlockName = (controller: Replaced): string => `volume-controllers-${controller}`;

/** The controllers that must never run in both programs at once. */
export const EXCLUSIVE_CONTROLLERS = ['attach-detach', 'pv-binder', 'expand'] as const;
export type Exclusive = (typeof EXCLUSIVE_CONTROLLERS)[number];
export const isExclusive = (name: string): name is Exclusive => EXCLUSIVE_CONTROLLERS.some((each) => each === name);
