import { readYamlFile } from '../../pkg/kube/user-files.ts';
import { messageOf } from '../../pkg/model/error-text.ts';
import { isJsonObject, type WirePod } from '../../pkg/model/wire.ts';

const isListOfObjects = (value: unknown): boolean =>
  Array.isArray(value) && value.length > 0 && value.every(isJsonObject);

/** Reads a recycler's pod manifest. An empty path means the built-in one, as in kube-controller-manager. */
export function readRecyclerTemplate(path: string): WirePod | undefined {
  if (!path) return undefined;
  let pod: unknown;
  try {
    pod = readYamlFile(path);
  } catch (cause) {
    throw new Error(`cannot read ${path}: ${messageOf(cause)}`, { cause });
  }
  if (!isJsonObject(pod) || (pod.kind ?? 'Pod') !== 'Pod' || !isJsonObject(pod.spec))
    throw new Error(`${path} is not the manifest of a Pod`);
  if (!isListOfObjects(pod.spec.containers)) throw new Error(`the pod in ${path} has no containers`);
  if (!isListOfObjects(pod.spec.volumes))
    throw new Error(`the pod in ${path} has no volumes; its first one is replaced by the volume to recycle`);
  return pod;
}
