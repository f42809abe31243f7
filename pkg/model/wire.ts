import type * as k8s from '@kubernetes/client-node';

/** An API type as it travels in JSON: the generated types, with times as strings. */
export type Wire<T> = T extends Date ? string : T extends object ? { [K in keyof T]: Wire<T[K]> } : T;

export interface WireObject {
  apiVersion?: string;
  kind?: string;
  metadata?: Wire<k8s.V1ObjectMeta>;
}

export type WireVolume = Wire<k8s.V1PersistentVolume>;
export type WireVolumeSpec = Wire<k8s.V1PersistentVolumeSpec>;
export type WireClaim = Wire<k8s.V1PersistentVolumeClaim>;
export type WireClaimCondition = Wire<k8s.V1PersistentVolumeClaimCondition>;
export type WirePod = Wire<k8s.V1Pod>;
export type WirePodVolume = Wire<k8s.V1Volume>;
export type WireNode = Wire<k8s.V1Node>;
export type WireAttachment = Wire<k8s.V1VolumeAttachment>;
export type WireStorageClass = Wire<k8s.V1StorageClass>;
export type WireCsiDriver = Wire<k8s.V1CSIDriver>;
export type WireCsiNode = Wire<k8s.V1CSINode>;
export type WireStorageCapacity = Wire<k8s.V1CSIStorageCapacity>;
export type WireStatefulSet = Wire<k8s.V1StatefulSet>;
export type WireDeployment = Wire<k8s.V1Deployment>;
export type WireJob = Wire<k8s.V1Job>;
export type WireContainerStatus = Wire<k8s.V1ContainerStatus>;
export type Taint = Wire<k8s.V1Taint>;
export type Toleration = Wire<k8s.V1Toleration>;
export type WireLease = Wire<k8s.V1Lease>;
export type WireEvent = Wire<k8s.CoreV1Event>;
export type WireSecret = Wire<k8s.V1Secret>;
export type LabelSelector = Wire<k8s.V1LabelSelector>;
export type NodeSelector = Wire<k8s.V1NodeSelector>;

export type StringMap = Readonly<Record<string, string>>;

/** A JSON object that nothing has validated. */
export type JsonObject = Record<string, unknown>;

export const isJsonObject = (value: unknown): value is JsonObject =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

/** Undefined for anything that is not JSON. The parser's own error is dropped because it quotes the input. */
export function parseJson(json: string | undefined): unknown {
  try {
    return json === undefined ? undefined : JSON.parse(json);
  } catch {
    return undefined;
  }
}
