import { type ClientHttp2Session, type ClientHttp2Stream, connect, constants } from 'node:http2';
import type { Socket } from 'node:net';
import { groupHeaders } from './headers.ts';
import type { ReplyHeaders, TransportListener, TransportRequest, TransportStream } from './transport.ts';

const MAX_STREAMS = 256;
const SESSION_WINDOW = 16 * 2 ** 20;
/** In megabytes. Node's default of 10 would reset streams as soon as one large request is waiting to be written. */
const SESSION_MEMORY = 1024;

interface Session {
  readonly http2: ClientHttp2Session;
  readonly idleTimer: NodeJS.Timeout;
  streams: number;
}

/** gRPC calls to one port of one instance, using as many HTTP/2 sessions as the agent's stream limit requires. */
export class Http2Pool {
  readonly #sessions = new Set<Session>();
  #opening: Promise<void> | undefined;
  #closed = false;

  constructor(
    readonly origin: string,
    readonly dial: () => Promise<Socket>,
    readonly timeouts: { readonly connect: number; readonly agentIdle: number },
  ) {}

  send(request: TransportRequest, listener: TransportListener): TransportStream {
    const call = new GrpcCall(listener);
    this.#dispatch(call, request, performance.now() + this.timeouts.connect);
    return call;
  }

  close(): void {
    this.#closed = true;
    for (const { http2 } of this.#sessions) http2.close();
  }

  #dispatch(call: GrpcCall, request: TransportRequest, deadline: number): void {
    if (call.finished) return;
    for (const session of this.#sessions) {
      const { http2, streams } = session;
      if (http2.closed || http2.destroyed) continue;
      if (streams >= Math.min(http2.remoteSettings.maxConcurrentStreams ?? MAX_STREAMS, MAX_STREAMS)) continue;
      session.streams++;
      return call.start(http2, request, () => this.#release(session));
    }
    if (performance.now() > deadline) return call.fail(new Error('no HTTP/2 session had room in time'));
    this.#opening ??= this.#open().finally(() => {
      this.#opening = undefined;
    });
    this.#opening.then(
      () => this.#dispatch(call, request, deadline),
      (error: unknown) => call.fail(error),
    );
  }

  #release(session: Session): void {
    if (--session.streams > 0) return;
    if (this.#closed) session.http2.close();
    else session.idleTimer.refresh();
  }

  /** Waits for the agent's settings, so that no call is queued, or sent to a port that does not speak HTTP/2. */
  async #open(): Promise<void> {
    const { connect: connectMs, agentIdle: idleMs } = this.timeouts;
    const socket = await this.dial();
    const http2 = connect(this.origin, {
      createConnection: () => socket,
      maxSessionMemory: SESSION_MEMORY,
      settings: { enablePush: false },
    });
    const timer = setTimeout(() => http2.destroy(new Error(`no HTTP/2 settings in ${connectMs}ms`)), connectMs);
    await new Promise((resolve, reject) => {
      // This listener stays: later errors reach each call through its own stream.
      http2.on('error', reject).once('remoteSettings', resolve);
      http2.once('close', () => reject(new Error('the connection closed before HTTP/2 began')));
    }).finally(() => clearTimeout(timer));
    if (http2.closed || http2.destroyed || http2.remoteSettings.maxConcurrentStreams === 0) {
      http2.destroy();
      throw new Error('the agent takes no new HTTP/2 streams');
    }

    http2.setLocalWindowSize(SESSION_WINDOW);
    const idleTimer = setTimeout(() => session.streams === 0 && http2.close(), idleMs).unref();
    const session: Session = { http2, idleTimer, streams: 0 };
    this.#sessions.add(session);
    // After GOAWAY, Node marks the session closed and lets its streams finish.
    http2.once('close', () => {
      clearTimeout(idleTimer);
      this.#sessions.delete(session);
    });
  }
}

class GrpcCall implements TransportStream {
  #listener: TransportListener | undefined;
  #stream: ClientHttp2Stream | undefined;

  constructor(listener: TransportListener) {
    this.#listener = listener;
  }

  get finished(): boolean {
    return this.#listener === undefined;
  }

  start(session: ClientHttp2Session, { method, path, headers, body }: TransportRequest, release: () => void): void {
    const fields = Object.assign(groupHeaders(headers), { ':method': method, ':path': path, te: 'trailers' });
    try {
      this.#stream = session.request(fields, { endStream: false });
    } catch (error) {
      release();
      if (error instanceof TypeError) this.#finish()?.onInvalidRequest(error);
      else this.fail(error);
      return;
    }
    this.#listen(this.#stream.once('close', release));
    this.#listener?.onRequestStart();
    this.#stream.end(body ?? undefined);
  }

  resume(): void {
    this.#stream?.resume();
  }

  cancel(): void {
    this.#finish();
    this.#stream?.close(constants.NGHTTP2_CANCEL);
    // A stream that has already ended is freed only once its data is read.
    this.#stream?.resume();
  }

  fail(error: unknown): void {
    const listener = this.#listener;
    this.cancel();
    listener?.onTransportError(error);
  }

  #listen(stream: ClientHttp2Stream): void {
    // Node ends a stream normally when its connection is lost, so a reply is complete only if it has a status.
    let complete = false;
    let trailers: ReplyHeaders | undefined;
    const failIfUnfinished = (): void => {
      if (!this.finished) this.fail(new Error(`the stream ended with no grpc-status (HTTP/2 code ${stream.rstCode})`));
    };
    stream.on('response', ({ ':status': status = 0, ...headers }) => {
      complete = status !== 200 || headers['grpc-status'] !== undefined;
      this.#listener?.onResponseStart(status, headers);
    });
    stream.on('trailers', (fields: ReplyHeaders) => {
      complete ||= fields['grpc-status'] !== undefined;
      trailers = fields;
    });
    stream.on('data', (chunk: Buffer) => {
      if (this.#listener?.onResponseData(chunk) === false) stream.pause();
    });
    stream.on('end', () => (complete ? this.#finish()?.onResponseEnd(trailers) : failIfUnfinished()));
    stream.on('error', (error) => this.fail(error));
    stream.on('close', failIfUnfinished);
  }

  #finish(): TransportListener | undefined {
    const listener = this.#listener;
    this.#listener = undefined;
    return listener;
  }
}
