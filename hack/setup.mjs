// Makes a bare checkout runnable: installs the locked dependencies if they are missing or outdated, then builds.
import { execFileSync, execSync } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const root = fileURLToPath(new URL('..', import.meta.url));
const readJson = (...path) =>
  existsSync(join(root, ...path)) ? JSON.parse(readFileSync(join(root, ...path), 'utf8')) : undefined;
// npm prints a package's tarball name on standard output, so ours goes to standard error.
const options = { cwd: root, stdio: ['ignore', 2, 2] };

const { dependencies, devDependencies } = readJson('package.json');
const locked = readJson('package-lock.json')?.packages;
const isInstalled = (name) => {
  const version = readJson('node_modules', name, 'package.json')?.version;
  return version && (!locked || version === locked[`node_modules/${name}`]?.version);
};

if (!Object.keys({ ...dependencies, ...devDependencies }).every(isInstalled)) {
  console.error('Installing dependencies...');
  // `npm install --global git+...` passes its own mode and prefix down to this script; they must not reach the install.
  const inherited = /^npm_config_(global|location|prefix|global_prefix|local_prefix|omit|install_links|dry_run)$/i;
  const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !inherited.test(name)));
  execSync(`npm ${locked ? 'ci' : 'install'} --include=dev --ignore-scripts --no-audit --no-fund`, { ...options, env });
}
execFileSync(process.execPath, [join(root, 'hack', 'build.mjs'), ...process.argv.slice(2)], options);
