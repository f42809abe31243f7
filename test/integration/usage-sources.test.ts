import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer as createHttpsServer } from 'node:https';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, describe, expect, test } from '@jest/globals';
import { dial } from '../../pkg/kube/dial.ts';
import { KubeletReader, readAuthority, UnverifiedKubeletError } from '../../pkg/usage/kubelet.ts';
import { readUsageFromPrometheus } from '../../pkg/usage/prometheus.ts';
import { serve } from '../support/proxy.ts';

const folder = mkdtempSync(join(tmpdir(), 'usage-'));
afterAll(() => rmSync(folder, { recursive: true }));
const { signal } = new AbortController();

function save(name, text) {
  writeFileSync(join(folder, name), text);
  return join(folder, name);
}

function certify(name, signer, ...extensions) {
  const key = ['-nodes', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-keyout', `${name}.key`];
  const signed = signer ? ['-CA', `${signer}.crt`, '-CAkey', `${signer}.key`] : [];
  const more = extensions.flatMap((each) => ['-addext', each]);
  const args = ['req', '-x509', '-subj', `/CN=${name}`, '-out', `${name}.crt`, ...key, ...signed, ...more];
  execFileSync('openssl', args, { cwd: folder, stdio: 'pipe' });
  const read = (kind) => readFileSync(join(folder, `${name}.${kind}`), 'utf8');
  return { cert: read('crt'), key: read('key') };
}

describe("the kubelets' authority", () => {
  const [root, ours, sibling] = [certify('root'), certify('ours', 'root'), certify('sibling', 'root')];
  const serving = (signer) => certify(`of-${signer}`, signer, 'subjectAltName=IP:127.0.0.1');

  /** The outcome of a read, and the tokens that the kubelet got. */
  async function read(ca, tls) {
    const tokens = [];
    const { port, close } = await serve(
      createHttpsServer(tls, ({ headers }, response) => {
        tokens.push(headers.authorization);
        response.end('{"pods":[]}');
      }),
    );
    const reader = new KubeletReader({ peek: () => ({ tls: { ca }, headers: { authorization: 'Bearer t' } }) });
    const outcome = await reader.read({ name: 'a', address: '127.0.0.1', port }, new Map(), signal).catch((e) => e);
    close();
    return [outcome, tokens];
  }

  test('may be an intermediate one', async () => {
    expect(await read(ours.cert, serving('ours'))).toEqual([new Map(), ['Bearer t']]);
  });

  test("is the API server's by default, so that may be an intermediate one too", async () => {
    const { port, close } = await serve(createHttpsServer(serving('ours')));
    const access = { server: new URL(`https://127.0.0.1:${port}`) };
    const isVerifiedBy = ({ cert }) =>
      dial(access, { ca: cert }, []).then(
        (socket) => socket.destroy().authorized,
        () => false,
      );
    const outcomes = [await isVerifiedBy(ours), await isVerifiedBy(sibling)];
    close();
    expect(outcomes).toEqual([true, false]);
  });

  test('lends no trust to its root, nor to what else that has signed', async () => {
    for (const [signer, chain] of Object.entries({ root: root.cert, sibling: sibling.cert + root.cert })) {
      const { key, cert } = serving(signer);
      const tls = { key, cert: cert + chain + ours.cert };
      expect(await read(ours.cert, tls)).toEqual([expect.any(UnverifiedKubeletError), []]);
    }
  });

  test.each([
    ['indented', (pem) => pem.replace(/^/gm, '    ')],
    ['saved with CR', (pem) => pem.replaceAll('\n', '\r')],
    ['on one line', (pem) => pem.replaceAll('\n', ' ')],
  ])('is read when its file is %s', (_how, change) => {
    expect(readAuthority(save('changed.pem', change(root.cert + ours.cert)))).toBe(root.cert + ours.cert);
  });

  test('is refused when a line of it is lost', () => {
    const lines = root.cert.split('\n');
    expect(() => readAuthority(save('cut.pem', lines.toSpliced(2, 1).join('\n')))).toThrow(/damaged certificate/);
  });
});

describe('Prometheus', () => {
  async function read(clusters, settings) {
    const result = clusters.map((cluster) => ({
      metric: { cluster, namespace: 'ns', persistentvolumeclaim: 'data' },
      values: [[1, '100']],
    }));
    const body = JSON.stringify({ status: 'success', data: { result } });
    const { port, close } = await serve(createHttpServer((_request, response) => response.end(body)));
    const url = new URL(`http://127.0.0.1:${port}`);
    return readUsageFromPrometheus({ url, ...settings }, () => true, signal).finally(close);
  }

  test('is not believed while it holds several clusters and none is chosen', async () => {
    await expect(read(['a', 'b'])).rejects.toThrow(/--prometheus-selector/);
    await expect(read([undefined, 'b'])).rejects.toThrow(/--prometheus-selector/);
    expect((await read(['a', 'a'])).size).toBe(1);
    expect((await read(['a', 'b'], { selector: 'region="x"' })).size).toBe(1);
  });

  test('an empty token file is named as the cause', async () => {
    await expect(read([], { tokenFile: save('token', '\n') })).rejects.toThrow(/token file .* is empty/);
  });
});
