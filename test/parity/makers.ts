import { range } from '../support/wait.ts';
import { provisionedBy } from './actions.ts';
import * as make from './objects.ts';
import { PV, PVC, ROX, RWO, RWOP, RWX } from './objects.ts';

export const BETA_CLASS = 'volume.beta.kubernetes.io/storage-class';
export const SCRUBBED = ['nfs', 'hostPath'];
const IN_TREE_FINALIZERS = ['kubernetes.io/pv-controller', 'external-provisioner.volume.kubernetes.io/finalizer'];

/** The objects of one sequence. It remembers which names it has used, so that most actions hit something. */
export function makers(rng, theme, attributes) {
  const { chance, pick, weighted } = rng;
  const made = { [PV]: [], [PVC]: [], Pod: [] };
  const some = (kind) => pick(made[kind]) ?? `${kind === PV ? 'v' : kind === PVC ? 'c' : 'p'}0`;
  /** The lowest name that is free, which may be that of a deleted object. */
  function fresh(kind, letter) {
    const name = range(99)
      .map((index) => `${letter}${index}`)
      .find((each) => !made[kind].includes(each));
    made[kind].push(name);
    return name;
  }
  const forget = (kind, name) => (made[kind] = made[kind].filter((each) => each !== name));
  const maybe = (share, value) => (chance(share) ? value : undefined);
  const className = () => pick(['@-a', '@-a', '@-a', '@-a', '@-a', '@-b', '']);
  const modes = () => pick([[RWO], [RWO], [RWO], [RWO], [RWX], [ROX], [RWOP], [RWO, RWX], [RWO, ROX], [RWO, ROX, RWX]]);
  const sourceName = () =>
    weighted([
      [theme === 'reclaim' ? 2 : 5, 'csi'],
      [theme === 'reclaim' ? 4 : 0, pick(['nfs', 'hostPath'])],
      [theme === 'attach' ? 1 : 0, pick(['iscsi', 'fc', 'csiThatFails'])],
      [4, pick(Object.keys(make.SOURCES))],
    ]);
  const provisioner = () =>
    pick([make.DRIVER, make.DRIVER, pick(make.MIGRATED_PLUGINS), 'kubernetes.io/no-provisioner', 'kubernetes.io/rbd']);
  const scrubbable = new Set();
  const portworx = new Set();
  // Upstream would ask a Portworx cluster to delete such a volume.
  function policy(name) {
    const chosen = pick(['Retain', 'Delete', 'Delete', ...(scrubbable.has(name) ? [] : ['Recycle'])]);
    return chosen === 'Delete' && portworx.has(name) ? 'Retain' : chosen;
  }
  let volumes = 0;

  function volume(name, spec) {
    const type = sourceName();
    if (SCRUBBED.includes(type)) scrubbable.add(name);
    if (type === 'portworx') portworx.add(name);
    const zone = pick(['us-east1-b', 'us-east1-b__us-east1-c']);
    const annotations = {
      ...maybe(0.25, provisionedBy(chance(0.6) ? make.DRIVER : provisioner())),
      ...maybe(0.05, { 'volume.alpha.kubernetes.io/pre-resize-capacity': '512Mi' }),
      ...(!spec && maybe(0.08, { [BETA_CLASS]: className() })),
    };
    const labels = { tier: pick(['fast', 'slow']), ...maybe(0.5, { 'topology.kubernetes.io/zone': zone }) };
    volumes++;
    return make.volume(name, {
      metadata: { annotations, labels, finalizers: maybe(0.08, IN_TREE_FINALIZERS) },
      // No two are the same size, since the choice between equals is a tie.
      size: pick([`${1024 + volumes}Mi`, `${2000 + volumes}M`, `3.${volumes + 10}Gi`]),
      source: make.SOURCES[type](`d${volumes}`),
      persistentVolumeReclaimPolicy: policy(name),
      ...(spec ?? {
        storageClassName: className(),
        accessModes: modes(),
        volumeMode: maybe(0.1, 'Block'),
        volumeAttributesClassName: attributes && type === 'csi' ? maybe(0.15, '@-gold') : undefined,
        claimRef: maybe(0.2, { namespace: '@', name: pick(['c0', 'c1', 'c2']), uid: maybe(0.15, 'stale') }),
      }),
    });
  }

  function claimSpec() {
    const storageClassName = theme === 'defaultClass' && chance(0.7) ? undefined : className();
    const tier = { key: 'tier', operator: pick(['In', 'NotIn']), values: ['fast'] };
    // Volumes without a class are on offer to every sequence, so a claim for one selects its own.
    const selects = !storageClassName || chance(0.15);
    return {
      storageClassName,
      size: pick(['1Gi', '1Gi', '500M', '2G', '3Gi']),
      accessModes: chance(0.6) ? [RWO] : modes(),
      volumeMode: maybe(0.08, 'Block'),
      volumeAttributesClassName: attributes ? maybe(0.08, '@-gold') : undefined,
      selector: selects ? { matchLabels: { sequence: '@' }, matchExpressions: maybe(0.4, [tier]) } : undefined,
    };
  }

  function podSource() {
    const template = { metadata: { labels: { from: 'pod' }, annotations: { note: 'kept' } } };
    return weighted([
      [10, make.uses(some(PVC))],
      [theme === 'attach' ? 4 : 0.5, make.SOURCES[pick(make.INLINE_SOURCES)](pick(['i0', 'i1']))],
      [0.3, { csi: { driver: make.DRIVER } }],
      [
        theme === 'protection' ? 8 : 1,
        { ephemeral: { volumeClaimTemplate: { ...template, spec: make.claimSpec(claimSpec()) } } },
      ],
    ]);
  }
  return { made, some, fresh, forget, maybe, modes, policy, provisioner, volume, claimSpec, podSource };
}
