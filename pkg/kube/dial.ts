import { once } from 'node:events';
import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { connect as connectTcp, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import type { ClusterAccess, Identity } from './credentials.ts';
import { bareHost, portOf } from './proxy.ts';

const DIAL_TIMEOUT_MS = 10_000;

async function tunnel(proxy: URL, server: URL, signal: AbortSignal): Promise<Socket> {
  const path = `${server.hostname}:${portOf(server)}`;
  const login = Buffer.from(`${decodeURIComponent(proxy.username)}:${decodeURIComponent(proxy.password)}`).toString(
    'base64',
  );
  const headers = { host: path, ...(proxy.username && { 'proxy-authorization': `Basic ${login}` }) };
  const send = proxy.protocol === 'https:' ? httpsRequest : httpRequest;
  const request = send({
    host: bareHost(proxy),
    port: portOf(proxy),
    method: 'CONNECT',
    path,
    headers,
    agent: false,
    signal,
  }).end();
  const [response, socket] = (await once(request, 'connect')) as [IncomingMessage, Socket];
  if (response.statusCode === 200) return socket;
  socket.destroy();
  throw new Error(`proxy ${proxy.host} refused the connection with status ${String(response.statusCode)}`);
}

/** A connected socket to the API server, through its proxy if it has one, with TLS complete. */
export async function dial(access: ClusterAccess, tls: Identity['tls'], protocols: string[]): Promise<Socket> {
  const { server, proxy, insecure, serverName = bareHost(server) } = access;
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), DIAL_TIMEOUT_MS);
  const { signal } = deadline;
  let socket: Socket | undefined;
  try {
    socket = proxy ? await tunnel(proxy, server, signal) : connectTcp({ host: bareHost(server), port: portOf(server) });
    if (socket.connecting) await once(socket, 'connect', { signal });
    socket.setNoDelay(true).setKeepAlive(true, 5000);
    if (server.protocol === 'http:') return socket;
    const servername = isIP(serverName) ? undefined : serverName;
    socket = connectTls({
      ...tls,
      socket,
      host: serverName,
      servername,
      rejectUnauthorized: !insecure,
      // As in Go, the authority may be an intermediate one, given without its root.
      allowPartialTrustChain: true,
      ALPNProtocols: protocols,
    });
    await once(socket, 'secureConnect', { signal });
    return socket;
  } catch (cause) {
    socket?.destroy();
    throw signal.aborted
      ? new Error(`no connection to ${server.host} within ${DIAL_TIMEOUT_MS / 1000} s`, { cause })
      : cause;
  } finally {
    clearTimeout(timer);
  }
}
