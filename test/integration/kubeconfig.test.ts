import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { afterAll, beforeAll, expect, test } from '@jest/globals';
import yaml from 'js-yaml';
import { loadClusterAccess } from '../../pkg/kube/credentials.ts';
import { HttpTransport } from '../../pkg/kube/http-transport.ts';
import { systemClock } from '../../pkg/time/clock.ts';
import { CLI, cli } from '../support/cluster.ts';
import { splice } from '../support/proxy.ts';
import { useServers } from '../support/servers.ts';
import { useCluster } from '../support/suite.ts';
import { virtualClock } from '../support/virtual-clock.ts';
import { createWorld } from '../support/world.ts';

const folder = mkdtempSync(join(tmpdir(), 'kubeconfig-'));
const at = (name) => join(folder, name);
const suite = useCluster({ apiServerFlags: [`--client-ca-file=${at('alice.crt')}`] });
const { cleanUps, listen, gateway, relay } = useServers(suite);
let plane;

// Signed by itself, so it is its own authority.
execFileSync(
  'openssl',
  'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=alice -keyout alice.key -out alice.crt'.split(
    ' ',
  ),
  { cwd: folder, stdio: 'ignore' },
);
beforeAll(() => void ({ plane } = suite.cluster));
afterAll(() => rmSync(folder, { recursive: true }));

function save(name, content, mode = 0o600) {
  mkdirSync(dirname(at(name)), { recursive: true });
  writeFileSync(at(name), content, { mode });
  return at(name);
}

const documentOf = (changes) => JSON.parse(readFileSync(plane.writeKubeconfig('draft', changes), 'utf8'));
const config = (changes, name = 'config') => save(name, yaml.dump(documentOf(changes)));
const base64 = (file) => readFileSync(file, 'base64');

/** Returns how to ask the server who it takes the client for. */
async function open(choice, env = {}) {
  const access = await loadClusterAccess(
    typeof choice === 'string' ? { kubeconfig: choice } : choice,
    systemClock,
    env,
  );
  const transport = new HttpTransport(access, 'test');
  cleanUps.push(() => transport.close());
  return async () => {
    const { status, body } = await transport.send({
      lane: 'work',
      method: 'POST',
      path: '/apis/authentication.k8s.io/v1/selfsubjectreviews',
      contentType: 'application/json',
      body: JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'SelfSubjectReview' }),
      timeoutMs: 60_000,
    });
    return status === 201 ? JSON.parse(body).status.userInfo : { status };
  };
}
const userOf = async (...args) => (await (await open(...args))()).username;

/** A CONNECT proxy that leads to the API server whatever it is asked for. */
async function startProxy(login) {
  const asked = [];
  const server = createServer().on('connect', ({ url, headers }, socket) => {
    if (login && headers['proxy-authorization'] !== `Basic ${btoa(login)}`)
      return socket.end('HTTP/1.1 407 No\r\n\r\n');
    asked.push(url);
    socket.write('HTTP/1.1 200 OK\r\n\r\n');
    return splice(socket, plane.port);
  });
  return { asked, address: `127.0.0.1:${await listen(server)}` };
}

function plugin(name, script, fields) {
  save(`bin/${name}`, `#!/bin/sh\n${script}\n`, 0o700);
  return { exec: { apiVersion: 'client.authentication.k8s.io/v1', command: `./bin/${name}`, ...fields } };
}

test.each([
  ['CRLF', (text) => text.replaceAll('\n', '\r\n')],
  ['a BOM', (text) => `\uFEFF${text}`],
  ['UTF-16, as PowerShell redirects it', (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')],
  ['a comment and an empty document first', (text) => `# mine\n---\n---\n${text}`],
  ['a context that is named like a date', (text) => text.replaceAll('sandbox', '2024-01-01')],
])('reads a file with %s', async (_form, rewrite) => {
  expect(await userOf(save('saved', rewrite(yaml.dump(documentOf()))))).toBe('admin');
});

test('merges the files of KUBECONFIG, each with paths relative to itself', async () => {
  const { clusters, users, contexts } = documentOf({
    cluster: { 'certificate-authority': 'ca.crt' },
    user: { tokenFile: '../token' },
  });
  save('one/ca.crt', readFileSync(plane.caFile));
  save('two/token', `\uFEFF${plane.token}\r\n`);
  const files = [
    at('missing'),
    '',
    save('empty', ''),
    save('one/config', yaml.dump({ clusters, 'current-context': 'sandbox' })),
    save('two/deep/config', yaml.dump({ users, contexts, 'current-context': 'loses' })),
    config({ user: { token: 'loses' } }),
  ];
  expect(await userOf({}, { KUBECONFIG: files.join(':') })).toBe('admin');
});

test('falls back to ~/.kube/config, where --context chooses and a broken entry that is unused does no harm', async () => {
  const document = { ...documentOf(), 'current-context': 'other' };
  document.users.push({ name: 'other', user: { 'client-key': 'missing' } }, { user: null });
  save('home/.kube/config', yaml.dump(document));
  expect(await userOf({ context: 'sandbox' }, { HOME: at('home') })).toBe('admin');
});

test('presents a client certificate from files or from the document', async () => {
  expect(await userOf(config({ user: { 'client-certificate': 'alice.crt', 'client-key': 'alice.key' } }))).toBe(
    'alice',
  );
  const cluster = { 'certificate-authority': undefined, 'certificate-authority-data': base64(plane.caFile) };
  const user = { 'client-certificate-data': base64(at('alice.crt')), 'client-key-data': base64(at('alice.key')) };
  expect(await userOf(config({ cluster, user }))).toBe('alice');
});

test('reads a token file again when the server rejects the token', async () => {
  const ask = await open(config({ user: { tokenFile: save('rotated', 'expired') } }));
  expect(await ask()).toEqual({ status: 401 });
  save('rotated', plane.token);
  expect(await ask()).toMatchObject({ username: 'admin' });
});

test('impersonates a user with groups and extras', async () => {
  const user = { token: plane.token, as: 'bob', 'as-groups': ['a', 'b'], 'as-user-extra': { 'x.io/why': ['test'] } };
  expect(await (await open(config({ user })))()).toMatchObject({
    username: 'bob',
    groups: ['a', 'b', 'system:authenticated'],
    extra: { 'x.io/why': ['test'] },
  });
});

test('runs an exec plugin once for many requests, and again after a 401', async () => {
  const script = `echo "$KUBERNETES_EXEC_INFO" >> "$1"
    [ "$(wc -l < "$1")" -gt 1 ] || TOKEN=revoked
    echo '{"status":{"token":"'$TOKEN'","expirationTimestamp":"2999-01-01T00:00:00Z"}}'`;
  const fields = { args: [at('calls')], env: [{ name: 'TOKEN', value: plane.token }], provideClusterInfo: true };
  const ask = await open(config({ user: plugin('token', script, fields) }));
  expect((await Promise.all([ask(), ask(), ask()])).map(({ username }) => username)).toEqual([
    'admin',
    'admin',
    'admin',
  ]);
  const calls = readFileSync(at('calls'), 'utf8').trim().split('\n');
  expect(calls).toHaveLength(2);
  expect(JSON.parse(calls[0]).spec).toMatchObject({
    interactive: false,
    cluster: { server: `https://127.0.0.1:${plane.port}`, 'certificate-authority-data': base64(plane.caFile) },
  });
});

test.each([
  ['no expiry', undefined, 1],
  ['an expiry', '2030-01-01T00:30:00Z', 2],
])("keeps a plugin's credential with %s for as long as it is good", async (name, expirationTimestamp, runs) => {
  const reply = JSON.stringify({ status: { token: 'token', expirationTimestamp } });
  const user = plugin('counted', `printf x >> "$1"; echo '${reply}'`, { args: [at(name)] });
  const clock = virtualClock();
  const { credentials } = await loadClusterAccess({ kubeconfig: config({ user }) }, clock, {});
  for (const minutes of [20, 20]) {
    clock.skip(minutes * 60_000);
    await credentials.load();
  }
  expect(readFileSync(at(name), 'utf8')).toHaveLength(runs);
});

test("shows a plugin's prompt", async () => {
  const user = plugin('device', `echo 'Enter ABCD' >&2; echo '{"status":{"token":"${plane.token}"}}'`);
  const { stderr } = await cli(['doctor', `--kubeconfig=${config({ user })}`]);
  expect(stderr).toContain('Enter ABCD');
});

test('lets a plugin read the terminal', () => {
  const script = `read answer; echo "$answer $KUBERNETES_EXEC_INFO" > '${at('answer')}'; exit 1`;
  const kubeconfig = config({ user: plugin('asking', script, { interactiveMode: 'Always' }) });
  const command = `'${process.execPath}' '${CLI}' doctor '--kubeconfig=${kubeconfig}'`;
  execFileSync('script', ['--quiet', '--command', command, '/dev/null'], { input: 'typed\n' });
  expect(readFileSync(at('answer'), 'utf8')).toMatch(/^typed .*"interactive":true/);
});

test('sends no credentials over plain HTTP, and runs no plugin for it', async () => {
  const seen = [];
  const port = await listen(createServer(({ headers }, reply) => (seen.push(headers), reply.end())));
  const user = { token: 's3cret', as: 'bob', ...plugin('bad', 'exit 1') };
  await userOf(config({ cluster: { server: `http://127.0.0.1:${port}` }, user }));
  expect(seen.map((headers) => [headers.authorization, headers['impersonate-user']])).toEqual([[undefined, 'bob']]);
});

test('takes a certificate from an exec plugin', async () => {
  const [clientCertificateData, clientKeyData] = ['crt', 'key'].map((end) => readFileSync(at(`alice.${end}`), 'utf8'));
  const reply = save('reply', JSON.stringify({ status: { clientCertificateData, clientKeyData } }));
  expect(await userOf(config({ user: plugin('certificate', `cat '${reply}'`) }))).toBe('alice');
});

test('checks the certificate against tls-server-name, unless told not to', async () => {
  const { port } = await relay(plane.port, { host: '127.0.0.2' });
  const server = `https://127.0.0.2:${port}`;
  await expect(userOf(config({ cluster: { server } }))).rejects.toThrow(/does not match/);
  expect(await userOf(config({ cluster: { server, 'tls-server-name': 'kubernetes.default' } }))).toBe('admin');
  await expect(userOf(config({ cluster: { 'certificate-authority': undefined } }))).rejects.toThrow(/self.signed/);
  const insecure = { server, 'certificate-authority': undefined, 'insecure-skip-tls-verify': true };
  expect(await userOf(config({ cluster: insecure }))).toBe('admin');
});

test('reaches an IPv6 address', async () => {
  // The mapped form needs no IPv6 address on the machine.
  const server = `https://[::ffff:127.0.0.1]:${plane.port}`;
  expect(await userOf(config({ cluster: { server, 'tls-server-name': 'kubernetes' } }))).toBe('admin');
});

test('runs controllers through a gateway that has a path prefix and speaks only HTTP/1.1', async () => {
  const flag = await gateway('prefixed', undefined, { tls: true, prefix: '/k8s/clusters/c-1' });
  const controllers = await suite.cluster.run([flag]);
  const { claim } = await (await createWorld(suite.cluster)).bound('data');
  await controllers.stop();
  expect(claim.status.phase).toBe('Bound');
});

test('tunnels through proxy-url, with its password', async () => {
  const { asked, address } = await startProxy('me:p@ss');
  expect(await userOf(config({ cluster: { 'proxy-url': `http://me:p%40ss@${address}` } }))).toBe('admin');
  expect(asked).toEqual([`127.0.0.1:${plane.port}`]);
  await expect(userOf(config({ cluster: { 'proxy-url': `http://me:wrong@${address}` } }))).rejects.toThrow(
    `proxy ${address} refused the connection with status 407`,
  );
});

test('leaves the name of the server to HTTPS_PROXY, and goes to loopback directly', async () => {
  const { asked, address } = await startProxy();
  const cluster = { server: 'https://api.invalid', 'tls-server-name': 'kubernetes' };
  expect(await userOf(config({ cluster }), { HTTPS_PROXY: address })).toBe('admin');
  expect(await userOf(config(), { HTTPS_PROXY: address })).toBe('admin');
  expect(asked).toEqual(['api.invalid:443']);
});

test.each([
  ['a missing token file', () => ({ user: { tokenFile: 'nowhere' } }), /nowhere/],
  ['an empty token file', () => ({ user: { tokenFile: save('blank', '\n') } }), /token file .* is empty/],
  ['a token of two lines', () => ({ user: { token: 's3cret\ns3cret' } }), /line break/],
  ['a certificate without its key', () => ({ user: { 'client-certificate': 'alice.crt' } }), /given together/],
  ['an authority that is no certificate', () => ({ cluster: { 'certificate-authority': 'alice.key' } }), /not a PEM/],
  ['no server', () => ({ cluster: { server: undefined } }), /has no server/],
  ['a SOCKS proxy', () => ({ cluster: { 'proxy-url': 'socks5://me:s3cret@127.0.0.1' } }), /not socks5:/],
  ['an unknown user', () => ({ context: { user: 'nobody' } }), /no user named "nobody"/],
  ['a plugin that fails', () => ({ user: plugin('bad', 'echo log in first >&2; exit 1') }), /failed: log in first/],
  ['a plugin that prints a bare token', () => ({ user: plugin('bad', 'echo s3cret') }), /not an ExecCredential/],
  ['a plugin that gives nothing', () => ({ user: plugin('bad', `echo '{"status":{}}'`) }), /gave no token/],
  ['a plugin that must ask', () => ({ user: plugin('bad', '', { interactiveMode: 'Always' }) }), /needs a terminal/],
  [
    'a missing plugin',
    () => ({ user: plugin('bad', '', { command: './no', installHint: 'Get it' }) }),
    /ENOENT. Get it/,
  ],
  ['an unknown auth-provider', () => ({ user: { 'auth-provider': { name: 'old', config: {} } } }), /gave no token/],
])('refuses %s by name, and shows no secret', async (_fault, changes, message) => {
  const error = await open(config(changes())).catch((thrown) => thrown);
  expect(error.message).toMatch(message);
  expect(error.message).not.toContain('s3cret');
});

test('exits 2 on a file that is not YAML, with the line and not its text', async () => {
  const { code, stderr } = await cli(['run', `--kubeconfig=${save('torn', 'users:\n- token: s3cret\n  a: b: c\n')}`]);
  expect({ code, stderr }).toEqual({ code: 2, stderr: expect.stringMatching(/torn: line 3 is not valid YAML\n$/) });
  expect(stderr).not.toContain('s3cret');
});
