import type { Socket } from 'node:net';
import { Readable } from 'node:stream';
import { type buildConnector, Client, type Dispatcher, errors, util } from 'undici';
import type { TransportListener, TransportRequest, TransportStream } from './transport.ts';

const LARGE_BODY = 64 * 1024;

/**
 * HTTP/1.1 connections to one instance. undici's own pool looks through every connection to find a free one, and
 * each open stream holds one, so the free ones are kept on a stack here.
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

  giveBack(connection: Connection): void {
    if (this.#closed) connection.cancel();
    else this.#idle.push(connection);
  }

  /** Forgets what a burst left behind. */
  prune(): void {
    this.#idle = this.#idle.filter((connection) => connection.open);
  }

  close(): void {
    this.#closed = true;
    for (const connection of this.#idle.splice(0)) connection.cancel();
  }
}

/** undici keeps a request until its reply ends, which may take hours. From a stream, a body is gone once written. */
function forgettable(request: TransportRequest): Dispatcher.DispatchOptions {
  const { body, headers } = request;
  if (body === null || body.length <= LARGE_BODY) return request;
  // undici destroys it with whatever error the call's handler hears as well.
  const stream = new Readable().on('error', () => {});
  stream.push(body);
  stream.push(null);
  return { ...request, headers: [...headers, 'content-length', String(body.length)], body: stream };
}

/**
 * Carries one call at a time, and is itself the handler of each. It implements the interface that undici 7 speaks
 * inside; the newer one costs two wrappers and a parse of the trailers for every call.
 */
class Connection implements TransportStream, Dispatcher.DispatchHandler {
  readonly #pool: Http1Pool;
  readonly #client: Client;
  #socket: Socket | undefined;
  #listener: TransportListener | undefined;
  #resume: (() => void) | undefined;
  #written = false;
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
    this.#written = false;
    this.#client.dispatch(forgettable(request), this);
  }

  resume(): void {
    this.#resume?.();
  }

  cancel(): void {
    this.#listener = undefined;
    void this.#client.destroy();
  }

  onConnect(abort: (error: Error) => void): void {
    // undici would write a request again after some kinds of close, and the agent may have acted on the first.
    if (this.#written) return abort(new Error('the connection closed before the reply'));
    this.#written = true;
    this.#listener?.onRequestStart();
  }

  onHeaders(status: number, raw: Buffer[], resume: () => void): boolean {
    if (status < 200) return true;
    const headers = util.parseHeaders(raw);
    this.#resume = resume;
    this.#remaining = Number(headers['content-length']);
    this.#listener?.onResponseStart(status, headers);
    return true;
  }

  onData(chunk: Buffer): boolean {
    if (chunk.length === 0) return true;
    this.#remaining -= chunk.length;
    // Pausing on the last byte would turn the agent's later close of an idle connection into a broken reply.
    return this.#listener?.onResponseData(chunk) !== false || this.#remaining === 0;
  }

  onComplete(): void {
    // undici takes even a reset for the end of a body that has no length.
    const reset = this.#socket?.errored;
    if (reset && this.#remaining !== 0) return this.onError(reset);
    const listener = this.#listener;
    if (listener === undefined) return;
    this.#listener = undefined;
    listener.onResponseEnd(undefined);
    this.#pool.giveBack(this);
  }

  onError(error: Error): void {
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
