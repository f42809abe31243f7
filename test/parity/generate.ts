import { range } from '../support/wait.ts';
import { MANAGED, OUT_OF_SERVICE } from '../support/world.ts';
import { create, patch, play, provisionedBy, remove, setStatus } from './actions.ts';
import { BETA_CLASS, makers, SCRUBBED } from './makers.ts';
import * as make from './objects.ts';
import { PV, PVC } from './objects.ts';
import { rngOf } from './rng.ts';

const [CLASS, VAC] = ['StorageClass', 'VolumeAttributesClass'];
const DEFAULT_MARKS = ['storageclass.kubernetes.io', 'storageclass.beta.kubernetes.io'];

/** How often each move comes in each kind of sequence. */
const THEMES = {
  binding: { volume: 7, claim: 7, class: 2, editVolume: 4, editClaim: 2, drop: 5, provision: 2, choose: 1, pod: 1 },
  reclaim: { pair: 4, claim: 3, editVolume: 3, drop: 7, provision: 2, pod: 1, editPod: 1 },
  scrub: { user: 5, dropClaim: 6, scrub: 6, editVolume: 1, drop: 0.5, pod: 1, editPod: 1 },
  attach: { pair: 1, pod: 7, editPod: 6, editNode: 6, drop: 1, editClaim: 1 },
  protection: { pair: 2, volume: 2, pod: 5, editPod: 4, drop: 6, attributes: 3, editClaim: 2, provision: 2 },
  defaultClass: { volume: 2, claim: 6, class: 6, markDefault: 3, drop: 2, provision: 1 },
};

/** Each move returns one step, or several. */
function moves(rng, theme, attributes) {
  const { chance, pick } = rng;
  const { made, some, fresh, forget, maybe, modes, policy, provisioner, volume, claimSpec, podSource } = makers(
    rng,
    theme,
    attributes,
  );
  const one = (...actions) => [actions];
  const anyNode = () => pick(['n0', 'n1']);
  const defaultMark = (value) => ({ annotations: { [`${pick(DEFAULT_MARKS)}/is-default-class`]: value } });
  const storageClass = (name) =>
    make.storageClass(name, {
      metadata: theme === 'defaultClass' ? maybe(0.5, defaultMark('true')) : undefined,
      provisioner: provisioner(),
      volumeBindingMode: maybe(0.3, 'WaitForFirstConsumer'),
    });
  const classes = new Set();

  return {
    volume: () => one(create(volume(fresh(PV, 'v')))),
    claim() {
      const metadata = { annotations: maybe(0.08, { [BETA_CLASS]: pick(['@-a', '@-b']) }) };
      const volumeName = maybe(0.2, `@-${pick([some(PV), 'v2'])}`);
      return one(create(make.claim(fresh(PVC, 'c'), { metadata, ...claimSpec(), volumeName })));
    },
    pair() {
      const [name, accessModes] = [fresh(PV, 'v'), modes()];
      const claimName = fresh(PVC, 'c');
      const claimRef = maybe(0.3, { namespace: '@', name: claimName });
      return [
        [create(volume(name, { accessModes, claimRef }))],
        [create(make.claim(claimName, { accessModes, volumeName: claimRef ? undefined : `@-${name}` }))],
      ];
    },
    class(name = pick(['a', 'a', 'b'])) {
      if (classes.delete(name)) return one(remove(CLASS, name));
      classes.add(name);
      return one(create(storageClass(name)));
    },
    markDefault: () => one(patch(CLASS, pick(['a', 'b']), { metadata: defaultMark(pick(['true', 'true', 'false'])) })),
    attributes: () =>
      attributes
        ? pick([
            one(create(make.attributesClass('gold'))),
            one(remove(VAC, 'gold')),
            one(patch(VAC, 'gold', { metadata: { finalizers: null } })),
            one(patch(PVC, some(PVC), { spec: { volumeAttributesClassName: '@-gold' } })),
            one(create(make.claim(fresh(PVC, 'c'), { volumeAttributesClassName: '@-gold' }))),
            one(create(make.volume(fresh(PV, 'v'), { size: '5Gi', volumeAttributesClassName: '@-gold' }))),
          ])
        : [],
    editVolume: (name = some(PV)) =>
      one(
        patch(
          PV,
          name,
          pick([
            { spec: { claimRef: null } },
            { spec: { claimRef: { namespace: '@', name: some(PVC), uid: null } } },
            { spec: { persistentVolumeReclaimPolicy: policy(name) } },
            { spec: { capacity: { storage: `${4000 + pick(range(999))}Mi` } } },
            { spec: { storageClassName: pick(['@-a', '@-b']) } },
            { spec: { accessModes: modes() } },
            { metadata: { labels: { tier: pick(['fast', 'slow']) } } },
            { metadata: { finalizers: null } },
          ]),
        ),
      ),
    editClaim: () =>
      one(
        patch(
          PVC,
          some(PVC),
          pick([
            { spec: { resources: { requests: { storage: '8Gi' } } } },
            { spec: { resources: { requests: { storage: '9Gi' } } } },
            { spec: { volumeName: `@-${some(PV)}` } },
            { metadata: { annotations: { 'volume.kubernetes.io/selected-node': '@-n0' } } },
            { metadata: { annotations: { 'pv.kubernetes.io/bind-completed': pick([null, 'yes']) } } },
            { metadata: { finalizers: null } },
          ]),
        ),
      ),
    drop() {
      const kind = pick([PVC, PVC, PV]);
      if (made[kind].length === 0) return [];
      const name = some(kind);
      forget(kind, name);
      return one(chance(0.25) ? play('purge', kind, name) : remove(kind, name));
    },
    provision() {
      const made = volume(fresh(PV, 'v'), {});
      Object.assign(made.metadata.annotations, provisionedBy());
      return one(play('provision', PVC, some(PVC), { volume: made }));
    },
    choose: () => one(play('choose', PVC, some(PVC), { volume: `@-${some(PV)}` })),
    scrubbed(type) {
      const name = fresh(PV, 'v');
      const claimRef = maybe(0.3, { namespace: '@', name: 'c0' });
      const source = make.SOURCES[type](name);
      return one(
        create(
          make.volume(name, {
            size: pick(['1Gi', '30Gi']),
            source,
            claimRef,
            persistentVolumeReclaimPolicy: 'Recycle',
          }),
        ),
      );
    },
    user: () => one(create(make.claim(fresh(PVC, 'c')))),
    dropClaim: (name = made[PVC].shift()) => (name ? one(remove(PVC, name)) : []),
    scrub: () => one(play('scrub', 'Pod', '')),
    pod() {
      const name = fresh('Pod', 'p');
      const sources = chance(0.25) ? [podSource(), podSource()] : [podSource()];
      sources.forEach(({ ephemeral }, index) => ephemeral && made[PVC].push(`${name}-e${index}`));
      return one(create(make.pod(name, maybe(theme === 'binding' ? 0.3 : 0.85, anyNode()), sources)));
    },
    editPod() {
      const name = some('Pod');
      if (made.Pod.length === 0) return [];
      const containers = (state) => ({ containerStatuses: [{ name: 'app', image: 'app', imageID: '', state }] });
      if (chance(0.5)) return (forget('Pod', name), one(remove('Pod', name)));
      const running = setStatus('Pod', name, { phase: 'Running', ...containers({ running: {} }) });
      return pick([
        one(running, remove('Pod', name, 3600)),
        one(remove('Pod', name, 3600)),
        one(setStatus('Pod', name, { phase: pick(['Succeeded', 'Failed']) })),
        one(play('schedule', 'Pod', name, { node: `@-${anyNode()}` })),
      ]);
    },
    editNode() {
      const name = anyNode();
      const ready = (status) => setStatus('Node', name, { conditions: [{ type: 'Ready', status }] });
      return one(
        rng.weighted([
          [6, play('mount', 'Node', name)],
          [3, setStatus('Node', name, { volumesInUse: null })],
          [2, ready(pick(['True', 'False', 'Unknown']))],
          [2, patch('Node', name, { spec: { taints: pick([[OUT_OF_SERVICE], [OUT_OF_SERVICE], null]) } })],
          [2, play('stall', 'Node', name, { on: chance(0.6) })],
          [1, patch('Node', name, { metadata: { annotations: { [MANAGED]: 'true' } } })],
          [1, remove('Node', name)],
          [0.5, create(make.node(name))],
        ]),
      );
    },
  };
}

/**
 * Sequences of one lane must not overlap. The default class is cluster-wide, and upstream's scrubs of one type share
 * a pod template that each of them overwrites.
 */
function laneOf(seed) {
  if (seed % 50 === 0) return 'defaultClass';
  return { 8: 'nfs', 16: 'hostPath' }[seed % 33];
}

/** `attributes` says whether the server has VolumeAttributesClass. */
export function generate(seed, { attributes = true } = {}) {
  const rng = rngOf(seed);
  const lane = laneOf(seed);
  const theme = SCRUBBED.includes(lane)
    ? 'scrub'
    : (lane ?? ['binding', 'attach', 'reclaim', 'protection', 'binding', 'attach'][seed % 6]);
  const move = moves(rng, theme, attributes);
  const nodes = ['n0', 'n1'].flatMap((name) => [
    create(make.node(name, { managed: name === 'n0' || rng.chance(0.9) })),
    create(make.csiNode(name)),
  ]);
  const steps = [[create(make.plainDriver), ...nodes, ...(rng.chance(0.8) ? move.class('a').flat() : [])]];
  if (theme === 'protection' && attributes) steps[0].push(create(make.attributesClass('gold')));
  if (theme === 'scrub') steps.push(...move.scrubbed(lane), ...move.user());
  else if (theme !== 'binding' && theme !== 'defaultClass') {
    const [first, second] = [move.pair(), move.pair()];
    steps.push([...first[0], ...second[0]], [...first[1], ...second[1]]);
  }
  const choices = Object.entries(THEMES[theme]).map(([name, weight]) => [weight, name]);
  for (const length = steps.length + (lane ? 12 : 20); steps.length < length;)
    steps.push(...move[rng.weighted(choices)]());
  return { name: `seed ${seed} (${theme})`, lane, steps };
}
