import { constants } from 'node:crypto';
import { once } from 'node:events';
import { type AddressInfo, createServer as createTcpServer, type Server, type Socket } from 'node:net';
import { createServer as createTlsServer, type TLSSocket, type Server as TlsServer } from 'node:tls';
import { capturePeer } from '../authn/peer.ts';
import type { Config } from '../config/config.ts';
import type { Address } from '../config/schema/values.ts';
import { formatAddress } from '../core/network.ts';
import { messageOf } from '../core/refusal.ts';
import type { TlsKeyPair } from '../gateway/compile.ts';
import type { IncomingRequest } from '../gateway/http/request.ts';
import type { Connection, Connections, RequestHandler } from './connections.ts';
import { Http1Server } from './http1.ts';
import { Http2Server } from './http2.ts';

export interface ListenerOptions {
  readonly only: IncomingRequest['only'];
  readonly connections: Connections;
  readonly handle: (request: IncomingRequest) => void;
}

const HTTP2_PREFACE = 'PRI ';

/**
 * One port, serving HTTP/1.1 and HTTP/2, with TLS or without. It picks the protocol itself, because Node's combined
 * server is slower at HTTP/1.1 and, on Node 20, ignores its timeouts.
 */
export class Listener {
  readonly #server = createTcpServer({ noDelay: true }, (socket) => this.#accept(socket));
  readonly #http1: Http1Server;
  readonly #http2: Http2Server;
  /** Its settings cannot be changed, so each reload creates a new one. */
  #tls: TlsServer | undefined;
  /** Node does not say which TCP socket a TLS socket was made from, so they are matched by their addresses. */
  readonly #tlsConnections = new Map<string, Connection>();
  #config: Config;

  constructor(
    config: Config,
    certificate: TlsKeyPair | undefined,
    private readonly options: ListenerOptions,
  ) {
    const { only, handle } = options;
    const onRequest: RequestHandler = (connection, request, response, upgrade) => {
      if (connection?.peer) handle({ request, response, connection, peer: connection.peer, only, upgrade });
    };
    this.#http1 = new Http1Server(config, onRequest);
    this.#http2 = new Http2Server(config, onRequest);
    this.#config = config;
    this.configure(config, certificate);
  }

  /** Resolves with the port that was bound. */
  async listen(address: Address): Promise<number> {
    const port = await listen(this.#server, address);
    this.#http1.start();
    return port;
  }

  /** Applies to new connections. Open connections keep their TLS settings. */
  configure(config: Config, certificate: TlsKeyPair | undefined): void {
    this.#config = config;
    this.#http1.configure(config);
    this.#http2.configure(config);
    this.#tls = certificate && this.#createTls(certificate);
  }

  /** Stops accepting connections, and closes idle HTTP/1.1 connections. */
  close(): void {
    this.#server.close();
    this.#http1.close();
  }

  #createTls(certificate: TlsKeyPair): TlsServer {
    const server = createTlsServer({
      ...certificate,
      minVersion: 'TLSv1.2',
      // A resumed connection has lost its certificate chain, and a renegotiated one may have changed it.
      secureOptions: constants.SSL_OP_NO_TICKET | constants.SSL_OP_NO_RENEGOTIATION,
      ALPNProtocols: ['h2', 'http/1.1'],
      // The certificate is verified after the handshake, so that a bad one gets a readable 401.
      requestCert: true,
      rejectUnauthorized: false,
      handshakeTimeout: this.#config.timeouts.handshake,
    });
    server.on('tlsClientError', (_, socket) => socket.destroy());
    return server.on('secureConnection', (socket: TLSSocket) => {
      const connection = this.#tlsConnections.get(endpointsOf(socket));
      if (!connection) return void socket.destroy();
      connection.socket = socket;
      connection.idleDeadline = performance.now() + this.#config.timeouts.headers;
      this.#serve(connection, socket.alpnProtocol === 'h2');
    });
  }

  /** A connection starts in its address's turn, so a thousand new ones do not hold up the calls of others. */
  #accept(socket: Socket): void {
    const { connections } = this.options;
    const { handshake, headers } = this.#config.timeouts;
    const connection = connections.add(socket, this.#config);
    connection.idleDeadline = performance.now() + (this.#tls ? handshake : headers);
    socket.on('error', () => socket.destroy());
    socket.once('data', (first: Buffer) => {
      socket.pause().unshift(first);
      const turn = connections.turns.waitIfBusy(connection.party);
      if (turn) void turn.then(() => this.#start(connection, first));
      else this.#start(connection, first);
    });
  }

  #start(connection: Connection, first: Buffer): void {
    if (connection.socket.destroyed) return;
    if (this.#tls) return this.#startHandshake(connection, this.#tls);
    // Without TLS, an HTTP/2 connection can be recognized only by its first bytes.
    const isHttp2 = first.toString('latin1', 0, HTTP2_PREFACE.length) === HTTP2_PREFACE;
    this.#serve(connection, isHttp2);
    if (!isHttp2) connection.socket.resume();
  }

  #startHandshake(connection: Connection, tls: TlsServer): void {
    const endpoints = endpointsOf(connection.socket);
    this.#tlsConnections.set(endpoints, connection);
    connection.socket.on('close', () => {
      if (this.#tlsConnections.get(endpoints) === connection) this.#tlsConnections.delete(endpoints);
    });
    tls.emit('connection', connection.socket);
  }

  #serve(connection: Connection, isHttp2: boolean): void {
    connection.peer = capturePeer(connection.socket);
    (isHttp2 ? this.#http2 : this.#http1).serve(connection);
  }
}

const endpointsOf = (socket: Socket): string => `${socket.remoteAddress} ${socket.remotePort} ${socket.localAddress}`;

export async function listen(server: Server, address: Address): Promise<number> {
  try {
    await once(server.listen({ ...address, backlog: 4096 }), 'listening');
    return (server.address() as AddressInfo).port;
  } catch (error) {
    const inUse = (error as NodeJS.ErrnoException).code === 'EADDRINUSE';
    throw new Error(
      `cannot listen on ${formatAddress(address)}: ${inUse ? 'another program is using it' : messageOf(error)}`,
    );
  }
}
