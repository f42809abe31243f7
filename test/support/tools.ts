// Programs that tests need besides Kubernetes' own. Those that are missing are installed from conda-forge, once.
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));
const paths = {};

const pathFrom = (script) =>
  (paths[script] ??= execFileSync('bash', ['-c', script], { cwd: ROOT, encoding: 'utf8' }).trim());
const fromConda = (program, folder, spec) =>
  `{ source hack/e2e/tools.sh && bin=$(conda_bin ${folder} ${spec}) && echo "$bin/${program}"; }`;
const helm = (version) => fromConda('helm', `helm-${version}`, `kubernetes-helm=${version}`);

export const findHelm = () => pathFrom(`command -v helm || ${helm(3)}`);

/** Helm 3 patches, and Helm 4 applies on the server, so what a chart's users see can differ between them. */
export const helmOf = (version) => pathFrom(helm(version));

export const findPrometheus = () =>
  pathFrom(`command -v prometheus || ${fromConda('prometheus', 'prometheus', 'prometheus')}`);
