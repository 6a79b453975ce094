import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { type buildConnector, Client, type Dispatcher, errors } from 'undici';
import type { ReplyHeaders, TransportListener, TransportRequest, TransportStream } from './transport.ts';

const LARGE_BODY = 64 * 1024;

/**
 * HTTP/1.1 connections to one instance, with the idle ones on a stack. undici's `Pool` scans its connections for an
 * idle one, and each open stream holds a connection, so there every call would be slower while many streams are open.
 */
export class Http1Pool {
  #idle: Connection[] = [];
  #closed = false;

  constructor(
    readonly origin: string,
    readonly connector: buildConnector.connector,
    readonly idleMs: number,
  ) {}

  send(request: TransportRequest, listener: TransportListener): TransportStream {
    const connection = this.#idle.pop() ?? new Connection(this);
    connection.send(request, listener);
    return connection;
  }

  release(connection: Connection): void {
    if (this.#closed) connection.cancel();
    else this.#idle.push(connection);
  }

  /** Removes the idle connections that have been closed. */
  prune(): void {
    this.#idle = this.#idle.filter((connection) => connection.open);
  }

  close(): void {
    this.#closed = true;
    for (const connection of this.#idle.splice(0)) connection.cancel();
  }
}

/** undici keeps a request until its reply ends, which may take hours. A streamed body is freed once written. */
function withStreamedBody(request: TransportRequest): Dispatcher.DispatchOptions {
  const { body, headers } = request;
  if (body === null || body.length <= LARGE_BODY) return request;
  // undici destroys the stream with the same error that it reports to the handler.
  const stream = new Readable().on('error', () => {});
  stream.push(body);
  stream.push(null);
  return { ...request, headers: [...headers, 'content-length', String(body.length)], body: stream };
}

/** Carries one call at a time, and is undici's handler for that call. */
class Connection implements TransportStream, Dispatcher.DispatchHandler {
  readonly #pool: Http1Pool;
  readonly #client: Client;
  #socket: Socket | undefined;
  #listener: TransportListener | undefined;
  /** Set once the current request has started. */
  #controller: Dispatcher.DispatchController | undefined;
  /** Bytes of the body still to come; NaN if the agent gave no length. */
  #remaining = Number.NaN;

  constructor(pool: Http1Pool) {
    this.#pool = pool;
    this.#client = new Client(pool.origin, {
      allowH2: false,
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveTimeout: pool.idleMs,
      keepAliveMaxTimeout: pool.idleMs,
      keepAliveTimeoutThreshold: 1000,
      maxHeaderSize: 64 * 1024,
      connect: (options, done) =>
        pool.connector(options, (...result) => {
          this.#socket = result[1] ?? undefined;
          done(...result);
        }),
    });
  }

  get open(): boolean {
    return this.#socket?.destroyed === false;
  }

  send(request: TransportRequest, listener: TransportListener): void {
    this.#listener = listener;
    this.#controller = undefined;
    this.#client.dispatch(withStreamedBody(request), this);
  }

  resume(): void {
    this.#controller?.resume();
  }

  cancel(): void {
    this.#listener = undefined;
    void this.#client.destroy();
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    // undici sends a request again after some kinds of close, but the agent may have acted on the first one.
    if (this.#controller) return controller.abort(new Error('the connection closed before the reply'));
    this.#controller = controller;
    this.#listener?.onRequestStart();
  }

  onResponseStart(_controller: Dispatcher.DispatchController, status: number, headers: ReplyHeaders): void {
    if (status < 200) return;
    this.#remaining = Number(headers['content-length']);
    this.#listener?.onResponseStart(status, headers);
  }

  onResponseData(controller: Dispatcher.DispatchController, chunk: Buffer): void {
    if (chunk.length === 0) return;
    this.#remaining -= chunk.length;
    // If it paused on the last byte and the agent then closed the idle connection, undici would report an error.
    if (this.#listener?.onResponseData(chunk) === false && this.#remaining !== 0) controller.pause();
  }

  onResponseEnd(controller: Dispatcher.DispatchController): void {
    // For a body with no length, undici treats a connection reset as the normal end.
    const reset = this.#socket?.errored;
    if (reset && this.#remaining !== 0) return this.onResponseError(controller, reset);
    const listener = this.#listener;
    if (listener === undefined) return;
    this.#listener = undefined;
    listener.onResponseEnd(undefined);
    this.#pool.release(this);
  }

  onResponseError(_controller: Dispatcher.DispatchController, error: Error): void {
    const listener = this.#listener;
    if (listener === undefined) return;
    this.cancel();
    if (error instanceof errors.InvalidArgumentError || error instanceof errors.NotSupportedError) {
      listener.onInvalidRequest(error);
    } else {
      listener.onTransportError(error);
    }
  }
}
