const BY_CONTROLLER = { 'pv.kubernetes.io/bound-by-controller': 'yes' };

/** Stands in for the binder: its four writes, with no decision behind them. */
export async function bindByHand(api, { volume, claim }) {
  const { namespace, name, uid } = claim.metadata;
  const claimRef = { apiVersion: 'v1', kind: claim.kind, namespace, name, uid };
  await api.patch(volume, {
    metadata: { resourceVersion: volume.metadata.resourceVersion, annotations: BY_CONTROLLER },
    spec: { claimRef },
  });
  await api.patchStatus(volume, { phase: 'Bound' });
  const annotations = { ...BY_CONTROLLER, 'pv.kubernetes.io/bind-completed': 'yes' };
  await api.patch(claim, {
    metadata: { resourceVersion: claim.metadata.resourceVersion, annotations },
    spec: { volumeName: volume.metadata.name },
  });
  await api.patchStatus(claim, {
    phase: 'Bound',
    accessModes: volume.spec.accessModes,
    capacity: volume.spec.capacity,
  });
}
