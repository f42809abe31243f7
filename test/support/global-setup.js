import { tsImport } from 'tsx/esm/api';

/** Installs the Kubernetes programs once, before the test files race to. */
export default async function globalSetup() {
  const { findPrograms } = await tsImport('../../pkg/sandbox/control-plane/programs.ts', import.meta.url);
  await findPrograms(['etcd', 'kube-apiserver', 'kube-scheduler', 'kube-controller-manager']);
}
