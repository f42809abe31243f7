import { Claims, Volumes } from '../../pkg/model/kinds.ts';
import { keyOf } from '../../pkg/model/meta.ts';
import { STORAGE_RESIZER } from '../../pkg/model/names.ts';
import { ownLease, type Controller } from '../../pkg/runtime/controller.ts';
import { decideHandOff, type HandOffAction } from './decide.ts';

/** `expand` without a driver: the replacement for kube-controller-manager's expander. */
export const expandHandOff: Controller = {
  name: 'expand',
  leaseName: ownLease('expand'),
  eventSource: 'volume_expand',
  watches: [Claims, Volumes],
  start(context) {
    const claims = context.cachedClient(Claims);
    const volumes = context.cachedClient(Volumes);
    const loop = context.loop<HandOffAction>({
      name: 'volume_expand',
      decide: (key) => decideHandOff({ claims, volumes }, key),
      // Through the status, as upstream does, so that the controller needs no right to change a claim's spec.
      apply: ({ claim, driver }) =>
        claims.patch(claim, { metadata: { annotations: { [STORAGE_RESIZER]: driver } } }, 'status'),
    });
    claims.onChange((claim, before, after) => {
      if (before?.phase === 'Bound' || after?.phase === 'Bound') loop.add(keyOf(claim));
    });
    volumes.onChange((_volume, before, after) => {
      for (const claimRef of [before?.claimRef, after?.claimRef])
        if (claimRef && claims.get(keyOf(claimRef))?.phase === 'Bound') loop.add(keyOf(claimRef));
    });
    loop.addBacklog(claims.recentlyChanged().map(({ key }) => key));
    loop.addBacklog(claims.keys());
  },
};
