import { ItemSplitter } from '../kube/item-splitter.ts';
import { keyOf, timeOf } from '../model/meta.ts';
import type { Pod } from '../model/pod.ts';
import { usageFrom, type Usage } from '../model/usage.ts';
import { isJsonObject, parseJson, type JsonObject } from '../model/wire.ts';

/** A node with 250 pods sends about 2 MiB. */
export const MAX_SUMMARY_BYTES = 16 * 2 ** 20;
export const MAX_POD_BYTES = 2 ** 20;
export const MAX_PODS = 5000;

/** All that is needed of a pod to judge what a kubelet says about it. */
export type MountingPod = Pick<Pod, 'uid' | 'nodeName' | 'claims'>;
/** Finds a pod by `namespace/name`. A cache is one, and so is a Map. */
export interface PodLookup {
  get(key: string): MountingPod | undefined;
}

function keyIn(reference: unknown): string | undefined {
  if (!isJsonObject(reference)) return undefined;
  const { namespace, name } = reference;
  return typeof namespace === 'string' && typeof name === 'string' ? keyOf({ namespace, name }) : undefined;
}

/**
 * Reads a kubelet's /stats/summary as it arrives, and holds one pod of it at a time. A kubelet is believed only about
 * the claims of pods that the API server places on its node: else one node could have any volume grown to its limit.
 */
export class SummaryParser {
  readonly #nodeName: string;
  readonly #pods: PodLookup;
  readonly #usage = new Map<string, Usage>();
  readonly #splitter = new ItemSplitter({
    maxBytes: MAX_POD_BYTES,
    onArray: () => this.#count(),
    onItem: (json) => this.#readPod(json),
  });
  #bytes = 0;
  #parts = 0;

  constructor(nodeName: string, pods: PodLookup) {
    this.#nodeName = nodeName;
    this.#pods = pods;
  }

  /** Throws as soon as a limit is passed. */
  push(chunk: Buffer): void {
    this.#bytes += chunk.length;
    if (this.#bytes > MAX_SUMMARY_BYTES)
      throw new Error(`the summary is longer than the limit of ${MAX_SUMMARY_BYTES} bytes`);
    this.#splitter.push(chunk);
  }

  /** The newest figures of each claim, by `namespace/name`. Throws unless the reply was a whole summary. */
  end(): Map<string, Usage> {
    const summary = parseJson(this.#splitter.envelope);
    if (!isJsonObject(summary) || !('node' in summary || 'pods' in summary))
      throw new Error('the reply is not a summary');
    return this.#usage;
  }

  #count(): void {
    if (++this.#parts > MAX_PODS) throw new Error(`the summary has more than the limit of ${MAX_PODS} pods`);
  }

  #readPod(json: Buffer): void {
    this.#count();
    if (!json.includes('"pvcRef"')) return;
    const stats = parseJson(json.toString());
    if (!isJsonObject(stats) || !isJsonObject(stats.podRef) || !Array.isArray(stats.volume)) return;
    const pod = this.#pods.get(keyIn(stats.podRef) ?? '');
    // Another UID is an earlier pod of the same name, whose claim may have been another volume.
    if (pod?.nodeName !== this.#nodeName || pod.uid !== (stats.podRef.uid ?? pod.uid)) return;
    for (const volume of stats.volume) if (isJsonObject(volume)) this.#readVolume(pod, volume);
  }

  #readVolume(pod: MountingPod, volume: JsonObject): void {
    const named = keyIn(volume.pvcRef);
    // The pod's own copy of the key, so that nothing of the reply stays in memory.
    const claimKey = pod.claims.find((key) => key === named);
    const usage = usageFrom(volume, typeof volume.time === 'string' ? timeOf(volume.time) : undefined);
    if (!claimKey || !usage) return;
    const known = this.#usage.get(claimKey);
    if (!known || (usage.measuredAt ?? 0) > (known.measuredAt ?? 0)) this.#usage.set(claimKey, usage);
  }
}

export function parseSummary(json: string | Buffer, nodeName: string, pods: PodLookup): Map<string, Usage> {
  const parser = new SummaryParser(nodeName, pods);
  parser.push(Buffer.from(json));
  return parser.end();
}
