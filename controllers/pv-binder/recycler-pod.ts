import { RECYCLES } from '../../pkg/model/names.ts';
import { RECYCLER_PREFIX } from '../../pkg/model/pod.ts';
import { storageOf, toBytes, ZERO } from '../../pkg/model/quantity.ts';
import type { WirePod, WireVolume } from '../../pkg/model/wire.ts';

export interface RecyclerSettings {
  /** Replaces the built-in pod. Its first volume is pointed at the volume to scrub. */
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

/** The pod that empties an nfs or hostPath volume. */
export function recyclerPod({ metadata, spec = {} }: WireVolume, job: string, recyclers: Recyclers): WirePod {
  const { template = BUILT_IN, minimumSeconds, secondsPerGi } = spec.nfs ? recyclers.nfs : recyclers.hostPath;
  const gibibytes = Number(toBytes(storageOf(spec.capacity) ?? ZERO) / 2n ** 30n);
  const source = spec.nfs ? { nfs: { server: spec.nfs.server, path: spec.nfs.path } } : { hostPath: spec.hostPath };
  const [first, ...others] = template.spec?.volumes ?? [];
  return {
    metadata: {
      name: `${RECYCLER_PREFIX}${metadata?.name ?? ''}`,
      namespace: template.metadata?.namespace || 'default',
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
