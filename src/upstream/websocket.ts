import { Agent, type ClientRequest, type IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { formatDuration } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import { brokeOff, rejectedGateway } from './errors.ts';
import { groupHeaders } from './headers.ts';
import type { UpstreamSettings } from './settings.ts';
import type { Upstream } from './upstream.ts';

/** How long one side may take to read its remaining bytes after the other side has closed. */
const LINGER_MS = 5000;

export interface Tunnel {
  /** Resolves when both connections are closed. */
  readonly closed: Promise<void>;
  end(): void;
}

/** Joins a caller's WebSocket to the agent. If it rejects, with a refusal, nothing was written to `socket`. */
export async function upgrade(
  upstream: Upstream,
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  target: { readonly path: string; readonly headers: readonly string[] },
): Promise<Tunnel> {
  if (request.method !== 'GET' || request.headers.upgrade?.toLowerCase() !== 'websocket') {
    throw new Refusal('invalid_request', 'only a GET can be upgraded, and only to WebSocket');
  }
  socket.on('error', () => socket.destroy());
  const { default: httpProxy } = await import('http-proxy');
  const { socket: agentSocket, headers } = await upstream.connect(target.headers);
  agentSocket.on('error', () => agentSocket.destroy());

  // http-proxy gets only the headers that the pipeline approved, and a connection that is already open.
  const approved = {
    method: 'GET',
    url: target.path,
    headers: { ...groupHeaders(headers), connection: 'Upgrade', upgrade: 'websocket' },
  };
  const agent = Object.assign(new Agent(), { createConnection: () => agentSocket });
  const proxy = httpProxy.createProxyServer({ target: 'http://agent', agent });
  try {
    const outgoing = new Promise<ClientRequest>((resolve) => proxy.once('proxyReqWs', resolve));
    proxy.on('error', () => agentSocket.destroy());
    proxy.ws(approved as IncomingMessage, socket, head);
    await waitForUpgrade(await outgoing, upstream.settings);
  } catch (error) {
    agentSocket.destroy();
    throw error;
  }
  const bothClosed = Promise.all([propagateClose(socket, agentSocket), propagateClose(agentSocket, socket)]);
  return {
    closed: bothClosed.then(() => undefined),
    end: () => {
      socket.destroy();
      agentSocket.destroy();
    },
  };
}

function waitForUpgrade(outgoing: ClientRequest, settings: UpstreamSettings): Promise<void> {
  const { agent, auth, timeouts } = settings;
  // http-proxy's own listeners would forward the agent's error page, or close the connection with no response.
  outgoing.removeAllListeners('response').removeAllListeners('error');
  let timer: NodeJS.Timeout | undefined;
  return new Promise<void>((resolve, reject) => {
    const late = `${agent} did not take the WebSocket in ${formatDuration(timeouts.reply)}`;
    timer = setTimeout(() => reject(new Refusal('agent_timeout', late)), timeouts.reply);
    outgoing.on('upgrade', () => resolve());
    outgoing.on('error', (error) => reject(brokeOff(settings, 'WebSocket handshake', error)));
    outgoing.on('response', ({ statusCode }) => {
      const gatewayRejected = statusCode === 401 && auth !== 'passthrough';
      const answer = `${agent} answered the WebSocket handshake with ${statusCode}`;
      reject(gatewayRejected ? rejectedGateway(settings, answer) : new Refusal('agent_bad_reply', answer));
    });
  }).finally(() => clearTimeout(timer));
}

/** Resolves when `source` has closed, and then closes `peer`. */
async function propagateClose(source: Duplex, peer: Duplex): Promise<void> {
  if (!source.closed) await new Promise((resolve) => source.once('close', resolve));
  if (peer.destroyed) return;
  const timer = setTimeout(() => peer.destroy(), LINGER_MS).unref();
  peer.once('close', () => clearTimeout(timer)).end(() => peer.destroy());
}
