import { BlockList, isIP } from 'node:net';

/** A URL's host without the brackets of an IPv6 address. */
export const bareHost = (url: URL): string => url.hostname.replace(/^\[|\]$/g, '');
export const portOf = (url: URL): number => Number(url.port || (url.protocol === 'https:' ? 443 : 80));

function inSubnet(host: string, subnet: string): boolean {
  const [address = '', bits] = subnet.split('/');
  const version = isIP(address);
  if (!version || version !== isIP(host) || !/^\d+$/.test(bits ?? '') || Number(bits) > (version === 4 ? 32 : 128))
    return false;
  const family = version === 4 ? 'ipv4' : 'ipv6';
  const list = new BlockList();
  list.addSubnet(address, Number(bits), family);
  return list.check(host, family);
}

function exempts(entry: string, server: URL): boolean {
  const host = bareHost(server);
  if (entry === '*' || entry === host || inSubnet(host, entry)) return true;
  const [, name = '', port] = /^\[?(.*?)\]?(?::(\d+))?$/.exec(entry) ?? [];
  if (!name || (port && Number(port) !== portOf(server))) return false;
  return host === name || host.endsWith(`.${name.replace(/^\*?\./, '')}`);
}

/** The proxy for a server: the kubeconfig's, else the environment's under Go's NO_PROXY rules. */
export function proxyFor(server: URL, configured: string | undefined, env: NodeJS.ProcessEnv): URL | undefined {
  const fromEnv = server.protocol === 'https:' ? env.HTTPS_PROXY || env.https_proxy : env.HTTP_PROXY || env.http_proxy;
  const exemptions = [
    'localhost',
    '127.0.0.0/8',
    '::1',
    ...(env.NO_PROXY || env.no_proxy || '').toLowerCase().split(','),
  ];
  const text = configured ?? (exemptions.some((entry) => exempts(entry.trim(), server)) ? undefined : fromEnv);
  if (!text) return undefined;
  const proxy = URL.parse(text.includes('://') ? text : `http://${text}`);
  if (proxy?.protocol === 'http:' || proxy?.protocol === 'https:') return proxy;
  // The URL may hold a password, so it is not quoted.
  throw new Error(
    `${configured ? 'proxy-url' : 'the proxy in the environment'} must be an http or https URL${proxy ? `, not ${proxy.protocol}//` : ''}`,
  );
}
