import type { Explainer } from '../../pkg/findings/explainer.ts';
import { bindingFindings } from './explain-claim.ts';
import { wrongDataFindings } from './explain-data.ts';
import { phaseFindings } from './explain-volume.ts';
import type { BinderSnapshot } from './view.ts';

export const explainer: Explainer<BinderSnapshot> = {
  claim: (view, claim, mayScan) => [...bindingFindings(view, claim, mayScan), ...wrongDataFindings(view, claim)],
  volume: phaseFindings,
};
