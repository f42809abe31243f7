import type { Explainer } from '../../pkg/findings/explainer.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { bindingFindings } from './explain-claim.ts';
import { wrongDataFindings } from './explain-data.ts';
import { keepClassFindings, keptFindings, keptUnderName } from './explain-kept.ts';
import { phaseFindings } from './explain-volume.ts';
import type { BinderSnapshot } from './view.ts';

export const explainer: Explainer<BinderSnapshot> = {
  claim: (view, claim, mayScan) => [
    ...bindingFindings(view, claim, mayScan),
    ...wrongDataFindings(view, claim),
    ...keptUnderName(view, keyOf(claim)),
  ],
  volume: (view, volume) => [...phaseFindings(view, volume), ...keptFindings(view, volume)],
  pod: (view, pod) => pod.claims.filter((key) => view.claims.lacks(key)).flatMap((key) => keptUnderName(view, key)),
  cluster: keepClassFindings,
};
