import { keyOf } from '../../pkg/model/meta.ts';
import { RECYCLES, RECYCLES_ENV } from '../../pkg/model/names.ts';
import { RECYCLER_PREFIX } from '../../pkg/model/pod.ts';
import { storageOf, toBytes, ZERO } from '../../pkg/model/quantity.ts';
import type { WirePod, WireVolume } from '../../pkg/model/wire.ts';

export interface RecyclerSettings {
  /** Replaces the built-in pod. Its first volume is pointed at the volume to recycle. */
  readonly template?: WirePod;
  readonly minimumSeconds: number;
  readonly secondsPerGi: number;
}

export type Recyclers = Readonly<Record<'nfs' | 'hostPath', RecyclerSettings>>;

export const DEFAULT_RECYCLERS: Recyclers = {
  nfs: { minimumSeconds: 300, secondsPerGi: 30 },
  hostPath: { minimumSeconds: 60, secondsPerGi: 30 },
};

const MAX_DEADLINE_SECONDS = 2 ** 31 - 1;

const BUILT_IN: WirePod = {
  spec: {
    containers: [
      {
        name: 'pv-recycler',
        image: 'registry.k8s.io/build-image/debian-base:bookworm-v1.0.6',
        command: ['/bin/sh'],
        args: ['-c', 'cd /scrub && find . -mindepth 1 -delete && [ -z "$(ls -A)" ]'],
        volumeMounts: [{ name: 'vol', mountPath: '/scrub' }],
      },
    ],
    volumes: [{ name: 'vol' }],
  },
};

export const templateOf = ({ template }: RecyclerSettings): WirePod => template ?? BUILT_IN;
export const namespaceOf = ({ template }: RecyclerSettings): string => template?.metadata?.namespace || 'default';

/** The pod that empties an nfs or hostPath volume. If another pod has its usual name, it gets a generated one. */
export function recyclerPod(
  { metadata, spec = {} }: WireVolume,
  job: string,
  recyclers: Recyclers,
  isTaken: (podKey: string) => boolean = () => false,
): WirePod {
  const settings = spec.nfs ? recyclers.nfs : recyclers.hostPath;
  const { minimumSeconds, secondsPerGi } = settings;
  const template = templateOf(settings);
  const [namespace, name] = [namespaceOf(settings), `${RECYCLER_PREFIX}${metadata?.name ?? ''}`];
  const gibibytes = Number(toBytes(storageOf(spec.capacity) ?? ZERO) / 2n ** 30n);
  const source = spec.nfs ? { nfs: { server: spec.nfs.server, path: spec.nfs.path } } : { hostPath: spec.hostPath };
  const [first, ...others] = template.spec?.volumes ?? [];
  return {
    metadata: {
      ...(isTaken(keyOf({ namespace, name })) ? { generateName: `${name}-` } : { name }),
      namespace,
      labels: template.metadata?.labels,
      annotations: { ...template.metadata?.annotations, [RECYCLES]: job },
    },
    spec: {
      containers: [],
      restartPolicy: 'Never',
      ...template.spec,
      activeDeadlineSeconds: Math.min(Math.max(minimumSeconds, gibibytes * secondsPerGi), MAX_DEADLINE_SECONDS),
      volumes: [{ name: first?.name ?? 'vol', ...source }, ...others],
    },
  };
}

/** The same pod for a cluster whose admission refuses our annotation. It names its job in its environment instead. */
export function withJobInEnv({ metadata, spec }: WirePod): WirePod {
  const { [RECYCLES]: value, ...annotations } = metadata?.annotations ?? {};
  const containers = (spec?.containers ?? []).map((container) => ({
    ...container,
    env: [...(container.env ?? []), { name: RECYCLES_ENV, value }],
  }));
  return { metadata: { ...metadata, annotations }, spec: { ...spec, containers } };
}
