import { createServer, type Server as HttpServer, IncomingMessage, ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { RestServerCodec } from '../bindings/rest.ts';
import type { Config } from '../config/config.ts';
import { formatDuration } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import { headersTooLarge } from '../gateway/http/request-check.ts';
import type { Connection, RequestHandler } from './connections.ts';

/**
 * Java's HTTP client sends `Upgrade: h2c` on every call, which must be served as a normal request. Node emits `upgrade`
 * for it and does not parse its body. Overriding this undocumented property is the only way to prevent that on Node 20.
 * Node 24 has the `shouldUpgradeCallback` option for it.
 */
class Request extends IncomingMessage {
  declare upgrading: boolean | null;

  get upgrade(): boolean {
    return Boolean(this.upgrading) && (this.method === 'CONNECT' || this.headers.upgrade?.toLowerCase() !== 'h2c');
  }

  set upgrade(value: boolean | null) {
    this.upgrading = value;
  }
}

/** Serves HTTP/1.1 on the connections that a listener gives it. */
export class Http1Server {
  readonly #server = this.#create();
  readonly #connections = new WeakMap<Socket, Connection>();
  /** The response in progress on each connection. */
  readonly #responses = new WeakMap<Duplex, ServerResponse>();
  #config: Config;

  constructor(
    config: Config,
    private readonly onRequest: RequestHandler,
  ) {
    this.#config = config;
  }

  configure(config: Config): void {
    const { headers, body, idle } = config.timeouts;
    this.#config = config;
    this.#server.headersTimeout = headers;
    // The pipeline times the bodies that it reads. This limits the bodies that it refused without reading.
    this.#server.requestTimeout = headers + body + 2000;
    this.#server.keepAliveTimeout = idle;
    // Twice the limit, so that the pipeline can refuse most oversized requests in the caller's own binding.
    Object.assign(this.#server, { maxHeaderSize: 2 * config.limits.headerBytes });
  }

  /**
   * Node enforces `headersTimeout` and `requestTimeout` only after the `listening` event. This server never listens,
   * because `Listener` accepts its connections, and Node has no other way to start those checks.
   */
  start(): void {
    this.#server.emit('listening');
  }

  serve(connection: Connection): void {
    connection.idleDeadline = Number.POSITIVE_INFINITY;
    this.#connections.set(connection.socket, connection);
    this.#server.emit('connection', connection.socket);
  }

  /** Closes the idle connections. */
  close(): void {
    this.#server.close();
  }

  #create(): HttpServer {
    const server = createServer({ IncomingMessage: Request, connectionsCheckingInterval: 500 });
    // Otherwise Node silently drops the headers beyond its default count.
    server.maxHeadersCount = 0;
    server.on('request', (request, response) => {
      if (response.socket) this.#handle(request, response);
      else this.#queue(request, response);
    });
    server.on('upgrade', (request: Request, socket: Socket, head: Buffer) => this.#upgrade(request, socket, head));
    return server.on('clientError', (error, socket) => this.#refuseUnparsed(error, socket));
  }

  #handle(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request;
    this.#responses.set(socket, response);
    response.on('finish', () => this.#responses.delete(socket));
    this.onRequest(this.#connections.get(socket), request, response);
  }

  #upgrade(request: IncomingMessage, socket: Socket, head: Buffer): void {
    const response = new ServerResponse(request);
    response.shouldKeepAlive = false;
    try {
      response.assignSocket(socket.on('error', () => socket.destroy()));
    } catch {
      // The upgrade was pipelined behind a request whose response still has the socket.
      return void socket.destroy();
    }
    response.on('finish', () => socket.destroySoon());
    this.onRequest(this.#connections.get(socket), request, response, { socket, head });
  }

  /** Delays a pipelined request until its response has the socket. Before that, the response gets no `close` event. */
  #queue(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request;
    const connection = this.#connections.get(socket);
    if (!connection || ++connection.pipelined > this.#config.limits.http2Streams) return void socket.destroy();
    response.once('socket', () =>
      // If the response ended during this event, Node would finish it twice.
      process.nextTick(() => {
        connection.pipelined--;
        if (!socket.destroyed) this.#handle(request, response);
      }),
    );
  }

  /** Answers input that Node could not parse as a request. */
  #refuseUnparsed(error: NodeJS.ErrnoException, socket: Duplex): void {
    const responding = this.#responses.get(socket)?.headersSent;
    if (!socket.writable || responding || error.code === 'ECONNRESET') return void socket.destroy();
    const refusal = refusalFor(error, this.#config);
    const { status, contentType, body } = new RestServerCodec().formatError(refusal, refusal.message);
    const head = `content-type: ${contentType}\r\ncontent-length: ${Buffer.byteLength(body)}\r\nconnection: close`;
    socket.end(`HTTP/1.1 ${status} ${STATUS_CODES[status]}\r\n${head}\r\n\r\n${body}`, () => socket.destroy());
  }
}

function refusalFor({ code, message }: NodeJS.ErrnoException, { limits, timeouts }: Config): Refusal {
  if (code === 'HPE_HEADER_OVERFLOW') return headersTooLarge(limits.headerBytes);
  if (code !== 'ERR_HTTP_REQUEST_TIMEOUT') return new Refusal('invalid_request', `this is not valid HTTP: ${message}`);
  const allowed = formatDuration(timeouts.headers);
  return new Refusal('caller_too_slow', `the headers took longer than ${allowed} (timeouts.headers)`);
}
