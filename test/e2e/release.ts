import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isReady, LOGS, until, writeState } from './cluster.ts';
import { CHART, RELEASE } from './commands.ts';

export const THREE = ['attach-detach', 'expand', 'pv-binder'];

/** The ready pods of the release, or of one of its Deployments. */
export async function podsOf({ api }, component) {
  const labelSelector = `pod-template-hash${component ? `,app.kubernetes.io/component=${component}` : ''}`;
  return (await api.list('Pod', { namespace: RELEASE, labelSelector })).filter(isReady);
}

export const leaseOf = async ({ api }, controller) =>
  (await api.get({ kind: 'Lease', metadata: { namespace: RELEASE, name: `volume-controllers-${controller}` } }))?.spec;

export const leaderOf = (cluster, controller) =>
  until(`a ready pod leads ${controller}`, async () => {
    const [holder] = (await leaseOf(cluster, controller)).holderIdentity.split('_');
    return (await podsOf(cluster)).find(({ metadata }) => metadata.name === holder);
  });

export const upgrade = (cluster, values, helm) =>
  cluster.shell(
    `helm upgrade ${RELEASE} ${CHART} --namespace ${RELEASE} --reuse-values --values ${writeState('values.json', values)} --wait`,
    helm,
  );

/** Resolves with the field manager of whoever binds a new claim. */
export async function binderOf(app, name) {
  const volume = await app.volume(name);
  await app.claim(name, { volumeName: volume.metadata.name });
  const { metadata } = await app.until(volume, 'is bound', ({ status }) => status.phase === 'Bound');
  return metadata.managedFields.find(({ fieldsV1 }) => fieldsV1['f:spec']?.['f:claimRef']).manager;
}

/** The output of all of the pod's containers, also once it is deleted. */
export const logOf = ({ metadata }) =>
  readdirSync(join(LOGS, 'pods'))
    .filter((name) => name.startsWith(`${metadata.name}_`))
    .map((name) => readFileSync(join(LOGS, 'pods', name), 'utf8'))
    .join('');

export const metricsOf = async ({ status }) =>
  (await fetch(`http://${status.podIP}:8080/metrics`, { signal: AbortSignal.timeout(60_000) })).text();
