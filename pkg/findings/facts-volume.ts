import { attachmentsByNode, attachmentsByVolume } from '../model/indexes.ts';
import { keyOf } from '../model/meta.ts';
import type { Volume } from '../model/volume.ts';
import { refOf, someOf } from './finding.ts';
import { memo } from './memo.ts';
import { ADMIN, checkNodePlugin, inSteps, mergePatch, on, OWNER } from './remedies.ts';
import { mayExplain, type FactCheck, type Operation } from './request.ts';
import { remakeVolume } from './rescue.ts';
import type { ClusterSnapshot } from './snapshot.ts';
import { stopPods } from './stop-pods.ts';

/** What about a volume and its node keeps a request for that volume from succeeding. */

/** The Secrets that each request carries: the class's parameter, and the field of the volume that is made from it. */
const SECRETS = {
  attach: [['controller-publish', 'controllerPublishSecretRef']],
  detach: [['controller-publish', 'controllerPublishSecretRef']],
  mount: [
    ['node-stage', 'nodeStageSecretRef'],
    ['node-publish', 'nodePublishSecretRef'],
  ],
  expand: [['controller-expand', 'controllerExpandSecretRef']],
  'node-expand': [['node-expand', 'nodeExpandSecretRef']],
  provision: [],
  modify: [],
  delete: [],
} as const satisfies Record<Operation, unknown>;

const fillIn = (template: string, { name, claimRef }: Volume): string =>
  template
    .replaceAll('${pv.name}', name)
    .replaceAll('${pvc.name}', claimRef?.name ?? '')
    .replaceAll('${pvc.namespace}', claimRef?.namespace ?? '');

/** A volume keeps the Secrets that its class named when it was made. */
const lacksSecret: FactCheck = (view, request) => {
  const volume = view.volumes.get(request.volume?.name ?? '');
  const csi = volume?.source.type === 'csi' ? volume.spec?.csi : undefined;
  if (!volume || !csi || !mayExplain(request, /secret|credential/i, 'denied', 'refused', 'unknown')) return undefined;
  const parameters = view.classes.get(volume.className)?.secretParameters ?? {};
  for (const [purpose, field] of SECRETS[request.operation]) {
    const [name, namespace] = ['name', 'namespace'].map((part) =>
      fillIn(parameters[`csi.storage.k8s.io/${purpose}-secret-${part}`] ?? '', volume),
    );
    if (csi[field] || !name || !namespace) continue;
    const detail = `Class ${volume.className} names the Secret ${namespace}/${name} for this, but the volume has no ${field}, so the driver is called without it`;
    const [self, spec] = [refOf('pv', volume), { csi: { [field]: { name, namespace } } }];
    const advice = `Give the volume a ${field} for that Secret`;
    if (name.includes('${')) return { detail, actor: ADMIN, advice, remedy: on('get', self, '-o', 'yaml') };
    // It is the only field of a volume's source that the API server lets anyone add.
    if (field === 'controllerExpandSecretRef')
      return { detail, actor: ADMIN, advice, remedy: mergePatch(self, { spec }) };
    return { detail, ...remakeVolume(view, volume, `${advice}, which takes creating it again`, spec) };
  }
  return undefined;
};

const driverNotOnNode: FactCheck = (view, request) => {
  const { operation, driver, node = '', errorClass } = request;
  const isUnregistered =
    driver && (view.csiNodes.lacks(node) || view.csiNodes.get(node)?.nodeIds.has(driver) === false);
  if (operation !== 'attach' || errorClass === 'no-answer' || !isUnregistered) return undefined;
  if (!mayExplain(request, /CSINode|node ?ID/i, 'unknown')) return undefined;
  return { detail: `Driver ${driver} is not registered on node ${node}`, ...checkNodePlugin(driver, node) };
};

/** How many of a driver's volumes the node has, and may have. */
export function attachSlots(view: ClusterSnapshot, node: string, driver: string) {
  const limit = view.csiNodes.get(node)?.limits.get(driver);
  if (limit === undefined) return undefined;
  const count = () =>
    view.attachments.by(attachmentsByNode, node).filter((each) => each.driver === driver && each.attached).length;
  return { node, limit, attached: memo(view, `attached ${node} ${driver}`, count) };
}

const atAttachLimit: FactCheck = (view, { operation, node = '', driver = '', pod, object, errorClass }) => {
  const slots = operation === 'attach' ? attachSlots(view, node, driver) : undefined;
  if (!slots || slots.attached < slots.limit || errorClass === 'absent' || errorClass === 'denied') return undefined;
  const plan = stopPods(view, pod ? [pod] : [], 'replace');
  const advice = `Move the pod to another node, which the scheduler does for a new pod unless its template sets nodeName; or free a slot under the limit. ${plan.how}`;
  return {
    detail: `Node ${node} is at its attach limit: driver ${driver} allows ${slots.limit} there, and ${slots.attached} are attached`,
    cause: refOf('node', { name: node }),
    ...inSteps(OWNER, advice, plan.stop, object),
  };
};

const ZONAL = /zone|region|topolog|location|availability|datacenter/i;

/** The scheduler puts the pod of a volume with no node affinity anywhere, although the disk is in one place. */
const lacksAffinity: FactCheck = (view, request) => {
  const { operation, volume, node = '', driver = '' } = request;
  if (operation !== 'attach' || !volume || volume.nodeAffinity || request.error === undefined) return undefined;
  const stated = view.csiNodes.get(node)?.topologyKeys.get(driver) ?? [];
  const keys = stated.length ? stated : ['topology.kubernetes.io/zone'];
  const labels = view.nodes.get(node)?.labels ?? {};
  const varies = (key: string): boolean =>
    memo(
      view,
      `varies ${key}`,
      () => new Set([...view.nodes.values()].flatMap((each) => each.labels[key] ?? [])).size > 1,
    );
  const isSuspect =
    stated.some((key) => ZONAL.test(key) && varies(key)) && mayExplain(request, ZONAL, 'refused', 'unknown');
  // A disk that is sought in the wrong zone is not found either.
  const classes = ['refused', 'unknown', ...(keys.some(varies) ? ['absent'] : [])];
  const isNamed = /\b(zone|region)s?\b(?!\/)/i.test(request.error) && classes.includes(request.errorClass);
  if (!isSuspect && !isNamed) return undefined;
  const here = keys.map((key) => `${key}=${labels[key] ?? '<none>'}`).join(', ');
  return {
    detail: `The volume has no node affinity, so the scheduler did not know where the disk is, and chose node ${node} with ${here}`,
    actor: ADMIN,
    advice: `Look up the disk's zone. If it is another, add it to the volume as spec.nodeAffinity, or to the pod as a nodeSelector, and then replace the pod. ${stopPods(view, request.pod ? [request.pod] : [], 'replace').how}`,
    remedy: ['get', 'nodes', '-L', keys.join()],
  };
};

/** Access modes are only a declaration. Kubernetes asks for a second attach, and the storage refuses it. */
const sharedInNameOnly: FactCheck = (view, request) => {
  const { operation, volume, node } = request;
  if (operation !== 'attach' || !volume?.source.manyNodes) return undefined;
  if (!mayExplain(request, /multi[ _-]?(node|attach)|access ?mode/i, 'busy', 'refused', 'unknown')) return undefined;
  const others = view.attachments
    .by(attachmentsByVolume, volume.name, 20)
    .filter((each) => each.attached && each.nodeName !== node);
  if (others.length !== 1) return undefined;
  return {
    detail: `The volume declares the access modes ${volume.accessModes.join(', ')} and is attached to node ${someOf(others.map(({ nodeName }) => nodeName))}, but that does not make the storage able to serve two nodes`,
    actor: OWNER,
    advice:
      'Run its pods on one node and declare it ReadWriteOnce, or move the data to shared file storage such as NFS',
    remedy: on('describe', refOf('pv', volume)),
  };
};

/** A copy has its original's UUID, and XFS mounts no UUID twice on one machine. */
const isXfsCopy: FactCheck = (view, request) => {
  const volume = view.volumes.get(request.volume?.name ?? '');
  const source = volume?.claimRef && view.claims.get(keyOf(volume.claimRef))?.dataSource;
  if (request.operation !== 'mount' || !source || volume.spec?.csi.fsType !== 'xfs') return undefined;
  if (volume.mountOptions.includes('nouuid') || !mayExplain(request, /uuid|superblock/i, 'unknown')) return undefined;
  return {
    detail: `The volume is an XFS copy of ${source.kind} ${source.name}, and XFS refuses a copy on a node that has the original mounted`,
    actor: ADMIN,
    advice:
      "If dmesg on the node shows a duplicate UUID, add nouuid to the volume's mountOptions, or run the pod on another node",
    remedy: on('edit', refOf('pv', volume)),
  };
};

/** Nothing validates mount options before the mount. */
const hasMountOptions: FactCheck = (view, request) => {
  const volume = view.volumes.get(request.volume?.name ?? '');
  if (request.operation !== 'mount' || !volume?.mountOptions.length) return undefined;
  const isRefused =
    request.errorClass === 'refused' && /mount/i.test(request.error?.replace(/^MountVolume\S*/, '') ?? '');
  if (!isRefused && !mayExplain(request, /(bad|unknown|unrecognized|invalid) (mount )?option/i)) return undefined;
  // Their values can be passwords.
  const names = volume.mountOptions.map((option) => option.replace(/(pass\w*|secret|key)=[^,]*/gi, '$1=...'));
  return {
    detail: `The volume has the mountOptions ${names.join(', ')}, which nothing has validated`,
    actor: ADMIN,
    advice:
      "Correct the volume's mountOptions, and its class's for later volumes; dmesg on the node names a bad one. If they are right, check the volume's fsType",
    remedy: on('edit', refOf('pv', volume)),
  };
};

export const VOLUME_FACTS = [
  atAttachLimit,
  lacksSecret,
  driverNotOnNode,
  sharedInNameOnly,
  lacksAffinity,
  isXfsCopy,
  hasMountOptions,
];
