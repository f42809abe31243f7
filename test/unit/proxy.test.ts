import { expect, test } from '@jest/globals';
import { proxyFor } from '../../pkg/kube/proxy.ts';

test.each([
  ['https://api.example.com', '', true],
  ['https://api.example.com', '*', false],
  ['https://api.example.com', 'other, Example.com', false],
  ['https://api.example.com', '*.example.com', false],
  ['https://example.com', '.example.com', true],
  ['https://badexample.com', 'example.com', true],
  ['https://api.example.com:6443', 'example.com:6443', false],
  ['https://api.example.com', 'example.com:6443', true],
  ['https://10.96.0.1', '10.96.0.0/12', false],
  ['https://10.96.0.1', '10.0.0.0/16,10.0.0.0/99', true],
  ['https://[fd00::1]', 'fd00::/8', false],
  ['https://[fd00::1]:6443', '[fd00::1]:6443', false],
  ['https://[::1]', '', false],
  ['https://localhost', '', false],
  ['http://api.example.com', '', false],
])('%s with NO_PROXY=%s uses HTTPS_PROXY: %s', (server, NO_PROXY, used) => {
  const proxy = proxyFor(new URL(server), undefined, { HTTPS_PROXY: 'proxy:3128', NO_PROXY });
  expect(proxy?.href).toBe(used ? 'http://proxy:3128/' : undefined);
});

test('proxy-url overrides the environment', () => {
  expect(proxyFor(new URL('https://localhost'), 'https://mine', { NO_PROXY: '*' }).href).toBe('https://mine/');
});
