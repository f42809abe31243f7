import { isAttacherFinalizer, type Attachment } from '../../pkg/model/attachment.ts';
import { heldBy } from '../../pkg/findings/finalizers.ts';
import { refOf, type Blame } from '../../pkg/findings/finding.ts';
import { checkNodePlugin } from '../../pkg/findings/remedies.ts';
import { didYouMean } from '../../pkg/findings/spelling.ts';
import type { AttachSnapshot } from './view.ts';

/** Cases in which the component that a volume waits for is not the one at fault. */

/** An attacher adds its finalizer before it calls the driver, so with none there may be no attacher at all. */
export function missingDriverBlame(view: AttachSnapshot, { driver, finalizers }: Attachment): Blame | undefined {
  if (!view.drivers.lacks(driver) || finalizers.some(isAttacherFinalizer)) return undefined;
  return {
    detail: `No CSIDriver is named ${driver}${didYouMean(driver, view.drivers.values())}, and without one Kubernetes assumes that a driver needs an attach`,
    cause: refOf('csidriver', { name: driver }),
    actor: `the administrator of ${driver}`,
    advice:
      "Compare the volume's driver with the installed ones. If the driver has no attacher, install its CSIDriver, with attachRequired: false; if it has, check that it runs",
    remedy: ['get', 'csidrivers'],
  };
}

export function foreignFinalizerBlame(attachment: Attachment): Blame | undefined {
  const { finalizers, deletedAt } = attachment;
  const [first] = finalizers;
  if (deletedAt === undefined || !first || finalizers.some(isAttacherFinalizer)) return undefined;
  const { actor, advice, remedy } = heldBy(refOf('volumeattachment', attachment), attachment, first);
  const detail = `The attacher no longer holds the attachment; finalizer ${finalizers.join(', ')} does`;
  return { detail, actor, advice, remedy };
}

/** A kubelet unmounts a CSI volume through the driver's node plugin, which may have left before the pod did. */
export function missingPluginBlame(view: AttachSnapshot, node: string, driver: string): Blame | undefined {
  const csiNode = view.csiNodes.get(node);
  if (!csiNode || csiNode.nodeIds.has(driver)) return undefined;
  return {
    detail: `Driver ${driver} is not registered on node ${node}, so the kubelet cannot unmount`,
    cause: refOf('node', { name: node }),
    ...checkNodePlugin(driver, node),
  };
}
