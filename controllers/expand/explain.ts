import type { Explainer } from '../../pkg/findings/explainer.ts';
import { refOf } from '../../pkg/findings/finding.ts';
import { controllerPending } from '../../pkg/findings/remedies.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { decideHandOff } from './decide.ts';

/** It explains only the naming of the resizer. csi-resizer's explainer covers the resize itself. */
export const explainer: Explainer = {
  claim(view, claim) {
    const { action } = decideHandOff(view, keyOf(claim));
    return action ? [controllerPending('expand', refOf('pvc', claim), `name ${action.driver} as its resizer`)] : [];
  },
};
