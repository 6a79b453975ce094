import type { IncomingMessage, ServerResponse } from 'node:http';
import { constants, createServer, type Http2Server as NodeServer, type ServerHttp2Session } from 'node:http2';
import type { Config } from '../config/config.ts';
import type { Connection, RequestHandler } from './connections.ts';

/** With HTTP/2's default of 64 KiB, an upload would wait for a round trip after every few frames. */
const WINDOW = { stream: 256 * 1024, session: 4 * 1024 * 1024 };

/** Serves HTTP/2 on the connections that a listener gives it. */
export class Http2Server {
  readonly #connections = new WeakMap<object, Connection>();
  /** Its settings cannot be changed, so each reload creates a new one. */
  #server: NodeServer | undefined;
  #config: Config;

  constructor(
    config: Config,
    private readonly onRequest: RequestHandler,
  ) {
    this.#config = config;
  }

  configure(config: Config): void {
    this.#config = config;
    this.#server = undefined;
  }

  serve(connection: Connection): void {
    this.#server ??= this.#create();
    this.#server.once('session', (session) => this.#watch(connection, session));
    this.#server.emit('connection', connection.socket);
  }

  #create(): NodeServer {
    const { headerBytes, headerCount, http2Streams } = this.#config.limits;
    const server = createServer({
      settings: {
        maxConcurrentStreams: http2Streams,
        maxHeaderListSize: 2 * headerBytes,
        initialWindowSize: WINDOW.stream,
      },
      maxHeaderListPairs: 2 * headerCount,
      // In megabytes. Each stream may have data waiting to be written. Above this, Node refuses new streams.
      maxSessionMemory: 16 + http2Streams,
    });
    server.on('sessionError', () => {});
    return server.on('request', (request, response) => {
      const { session } = request.stream;
      if (!session) return;
      const connection = this.#connections.get(session);
      if (connection?.isOverrunning) {
        // The cheapest refusal. It tells the caller that nothing was done, so the request is safe to repeat.
        request.stream.close(constants.NGHTTP2_REFUSED_STREAM);
        return session.close();
      }
      this.onRequest(connection, request as unknown as IncomingMessage, response as unknown as ServerResponse);
    });
  }

  #watch(connection: Connection, session: ServerHttp2Session): void {
    connection.session = session;
    session.setLocalWindowSize(WINDOW.session);
    this.#connections.set(session, connection);
    session.on('stream', (stream) => {
      connection.streams++;
      stream.on('close', () => {
        const { limits, timeouts } = this.#config;
        if (--connection.streams === 0) connection.idleDeadline = performance.now() + timeouts.idle;
        // Limits "rapid reset": a stream that is reset at once does not count against `maxConcurrentStreams`.
        if (!stream.headersSent && ++connection.resets > limits.http2Resets) session.destroy();
      });
    });
  }
}
