import { keyOf, timeOf } from '../model/meta.ts';
import { claimNameOf } from '../model/pod.ts';
import type { WireContainerStatus, WirePod } from '../model/wire.ts';

/** A volume of a pod that some container uses. The kubelet leaves the others alone. */
export interface Mount {
  readonly name: string;
  readonly claimKey: string | undefined;
  /** Where the containers see it, as a folder or as a device. */
  readonly paths: readonly string[];
  /** Some container, or the pod, mounts it read-only. */
  readonly readOnly: boolean;
  readonly isHostPath: boolean;
  /** It is under `volumeDevices`. */
  readonly isDevice: boolean;
}

export interface ContainerState {
  readonly name: string;
  readonly running: boolean;
  /** Its user ID, unless that is left to its image. */
  readonly user: number | undefined;
  /** Why it does not run, unless it is only being created or has ended well. */
  readonly fault: string | undefined;
  /** What the kubelet says of that, and what the last run ended with. */
  readonly message: string;
  /** When it last started or stopped. */
  readonly changedAt: number;
}

const NOT_STORAGE = ['configMap', 'secret', 'projected', 'downwardAPI', 'emptyDir', 'image'];
const STARTING = ['ContainerCreating', 'PodInitializing'];

/** Without the volumes that the kubelet makes up itself. */
export function mountsOf({ metadata = {}, spec }: WirePod): Mount[] {
  const paths = new Map<string, Set<string>>();
  const readOnly = new Set<string>();
  const devices = new Set<string>();
  const add = (name: string, path: string) => paths.set(name, (paths.get(name) ?? new Set<string>()).add(path));
  for (const { volumeMounts = [], volumeDevices = [] } of [spec?.initContainers ?? [], spec?.containers ?? []].flat()) {
    for (const { name, mountPath } of volumeMounts) add(name, mountPath);
    for (const mount of volumeMounts) if (mount.readOnly) readOnly.add(mount.name);
    for (const { name, devicePath } of volumeDevices) add(name, devicePath);
    for (const { name } of volumeDevices) devices.add(name);
  }
  return (spec?.volumes ?? []).flatMap((volume) => {
    const used = paths.get(volume.name);
    if (!used || NOT_STORAGE.some((type) => type in volume)) return [];
    const name = claimNameOf(metadata.name ?? '', volume);
    return {
      name: volume.name,
      claimKey: name && keyOf({ namespace: metadata.namespace, name }),
      paths: [...used],
      readOnly: readOnly.has(volume.name) || volume.persistentVolumeClaim?.readOnly === true,
      isHostPath: 'hostPath' in volume,
      isDevice: devices.has(volume.name),
    };
  });
}

function faultOf({ waiting, terminated }: NonNullable<WireContainerStatus['state']>): string | undefined {
  if (waiting?.reason) return STARTING.includes(waiting.reason) ? undefined : waiting.reason;
  return terminated?.exitCode ? `${terminated.reason ?? 'Error'} (exit code ${terminated.exitCode})` : undefined;
}

export function containersOf({ spec, status }: WirePod): ContainerState[] {
  const users = new Map(
    [spec?.initContainers ?? [], spec?.containers ?? []]
      .flat()
      .map(({ name, securityContext }) => [name, securityContext?.runAsUser]),
  );
  const statuses = [status?.initContainerStatuses ?? [], status?.containerStatuses ?? []].flat();
  return statuses.map(({ name, state = {}, lastState }) => {
    const ended = state.terminated ?? lastState?.terminated;
    return {
      name,
      running: state.running !== undefined,
      user: users.get(name) ?? spec?.securityContext?.runAsUser,
      fault: faultOf(state),
      message: [state.waiting?.message, ended?.message?.trim()].filter(Boolean).join('\n'),
      changedAt: timeOf(state.running?.startedAt ?? ended?.finishedAt) ?? 0,
    };
  });
}
