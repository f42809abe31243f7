import { cpSync, renameSync, rmSync } from 'node:fs';
import { eventually, inParallel, range } from './wait.ts';

/** Backs up and restores a control plane's etcd. The plane must be `durable`, or the backup may lack the last writes. */
export function etcdOf(plane) {
  const call = async (path, body) =>
    (await fetch(`${plane.etcdUrl}/v3/kv/${path}`, { method: 'POST', body: JSON.stringify(body) })).json();
  const revision = async () => Number((await call('range', { key: 'AA==' })).header.revision);
  const [data, backup] = [plane.file('etcd'), plane.file('etcd-backup')];

  return {
    snapshot() {
      plane.etcd.signal('SIGSTOP');
      cpSync(data, backup, { recursive: true });
      plane.etcd.signal('SIGCONT');
    },

    /**
     * `plain` leaves the revision where the snapshot had it. `bumped` raises it past the old one and compacts, as
     * Kubernetes advises. `overtaken` lets other traffic raise it once the API server is back, so old watches resume.
     */
    async restore(how) {
      const before = await revision();
      const passOldRevision = async () =>
        inParallel(range(before + 100 - (await revision())), 8, () => call('put', { key: btoa('/x'), value: 'AA==' }));
      await Promise.all([plane.apiServer.stop(), plane.etcd.stop()]);
      rmSync(data, { recursive: true });
      renameSync(backup, data);
      await plane.restartEtcd();
      await eventually('etcd is up', revision);
      if (how === 'bumped')
        await passOldRevision().then(async () => call('compaction', { revision: await revision() }));
      await plane.restartApiServer();
      if (how === 'overtaken') await passOldRevision();
    },
  };
}
