import type { Explainer } from '../../pkg/findings/explainer.ts';
import { REGISTRY } from '../registry.ts';
import type { Snapshot } from './snapshot.ts';

const modules = await Promise.all(REGISTRY.flatMap((row) => row.explainer?.() ?? []));
const all = modules.map(({ explainer }) => explainer);

/** The explainers of all controllers as one. */
export const explainers: Required<Explainer<Snapshot>> = {
  async read(view) {
    await Promise.all(all.flatMap(({ read }) => read?.(view) ?? []));
  },
  pod: (...args) => all.flatMap(({ pod }) => pod?.(...args) ?? []),
  claim: (...args) => all.flatMap(({ claim }) => claim?.(...args) ?? []),
  volume: (...args) => all.flatMap(({ volume }) => volume?.(...args) ?? []),
  attachment: (...args) => all.flatMap(({ attachment }) => attachment?.(...args) ?? []),
  disk: (...args) => all.flatMap(({ disk }) => disk?.(...args) ?? []),
  statefulSet: (...args) => all.flatMap(({ statefulSet }) => statefulSet?.(...args) ?? []),
  cluster: (view) => all.flatMap(({ cluster }) => cluster?.(view) ?? []),
};
