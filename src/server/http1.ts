import { createServer, type Server as HttpServer, IncomingMessage, ServerResponse, STATUS_CODES } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { RestServerCodec } from '../bindings/rest.ts';
import type { Config } from '../config/config.ts';
import { formatDuration } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import { headersTooLarge } from '../gateway/http/request-check.ts';
import type { Connection, RequestHandler } from './connections.ts';

/** Node hands over the socket for any `Upgrade`, body unread. Java's client offers h2c on every call, and is served as usual. */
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
  #config: Config;

  constructor(
    config: Config,
    private readonly hand: RequestHandler,
  ) {
    this.#config = config;
  }

  configure(config: Config): void {
    const { headers, body, idle } = config.timeouts;
    this.#config = config;
    this.#server.headersTimeout = headers;
    // The pipeline times the bodies that it reads. This bounds those that it refused unread.
    this.#server.requestTimeout = headers + body + 2000;
    this.#server.keepAliveTimeout = idle;
    // Twice the limit, so that the pipeline can refuse most oversized requests in the caller's own binding.
    Object.assign(this.#server, { maxHeaderSize: 2 * config.limits.headerBytes });
  }

  /** Starts Node's checks of slow requests. */
  start(): void {
    this.#server.emit('listening');
  }

  serve(connection: Connection): void {
    connection.silentUntil = Number.POSITIVE_INFINITY;
    this.#connections.set(connection.socket, connection);
    this.#server.emit('connection', connection.socket);
  }

  /** Closes the idle connections. */
  close(): void {
    this.#server.close();
  }

  #create(): HttpServer {
    const server = createServer({ IncomingMessage: Request, connectionsCheckingInterval: 500 });
    // Node would drop the headers past its own count in silence.
    server.maxHeadersCount = 0;
    server.on('request', (request, response) => {
      if (response.socket) this.hand(this.#connections.get(request.socket), request, response);
      else this.#queue(request, response);
    });
    server.on('upgrade', (request: Request, socket: Socket, head: Buffer) => {
      if (responseOn(socket)) return void socket.destroy();
      const response = new ServerResponse(request);
      response.shouldKeepAlive = false;
      response.assignSocket(socket.on('error', () => socket.destroy()));
      response.on('finish', () => socket.destroySoon());
      this.hand(this.#connections.get(socket), request, response, { socket, head });
    });
    return server.on('clientError', (error, socket) => this.#refuseUnparsed(error, socket));
  }

  /** A pipelined request waits its turn. Until then, its response would never hear that the connection had closed. */
  #queue(request: IncomingMessage, response: ServerResponse): void {
    const { socket } = request;
    const connection = this.#connections.get(socket);
    if (!connection || ++connection.pipelined > this.#config.limits.http2Streams) return void socket.destroy();
    response.once('socket', () =>
      // Not at once, for Node would take a response that ends during this event for finished twice.
      process.nextTick(() => {
        connection.pipelined--;
        if (!socket.destroyed) this.hand(connection, request, response);
      }),
    );
  }

  /** For what never became a request. */
  #refuseUnparsed(error: NodeJS.ErrnoException, socket: Duplex): void {
    const answering = responseOn(socket)?.headersSent;
    if (!socket.writable || answering || error.code === 'ECONNRESET') return void socket.destroy();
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

function responseOn(socket: Duplex): ServerResponse | null | undefined {
  return (socket as { _httpMessage?: ServerResponse | null })._httpMessage;
}
