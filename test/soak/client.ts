import { once } from 'node:events';
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';
import http2, { type ClientHttp2Session } from 'node:http2';
import https from 'node:https';
import type { Readable, Writable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { createSecureContext, type SecureContext } from 'node:tls';
import { readEvents } from '../support/http.ts';
import { type Binding, grpcMessages, OPERATIONS, type Operation, type Pause } from './wire.ts';

/** Below the gateway's limit of calls on one connection. */
const CALLS_PER_SESSION = 80;

export interface Route {
  readonly binding: Binding;
  readonly http2: boolean;
}

export interface Request extends Route {
  /** The binding's URL, from the published card. */
  readonly base: string;
  readonly operation: Operation;
  readonly id: number;
  readonly params: any;
  readonly headers: Record<string, string>;
  readonly signal: AbortSignal;
  /** After the first half of the body has been sent. */
  readonly midUpload?: Pause;
  /** After the reply's headers, and before any of its body is read. */
  readonly midReply?: Pause;
}

interface Response {
  readonly headers: IncomingHttpHeaders;
  readonly body: Readable;
}

/** The gateway's error, in the binding's own numbering. */
export class ErrorReply extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}

/** Calls in any binding over connections that are kept and shared, since that is where replies could cross. */
export class Client {
  readonly #trust: { secureContext: SecureContext };
  readonly #http1: https.Agent;
  readonly #sessions = new Set<{ origin: string; session: ClientHttp2Session; calls: number }>();

  constructor(ca: string) {
    this.#trust = { secureContext: createSecureContext({ ca }) };
    // It gives up an idle connection well before the gateway would, so no call races with that.
    this.#http1 = new https.Agent({ ...this.#trust, keepAlive: true, timeout: 30_000 });
  }

  /** Yields the reply, or each event of it, and throws an ErrorReply for an error. */
  async *call(request: Request): AsyncGenerator<any> {
    const { headers, body } = await this.#send(request);
    await request.midReply?.();
    if (request.binding === 'grpc') {
      const { reply } = OPERATIONS[request.operation].grpc;
      for await (const message of grpcMessages(body)) yield reply.read(message);
      const status = Number(headers['grpc-status']);
      if (status !== 0) throw new ErrorReply(status, decodeURIComponent(String(headers['grpc-message'])));
    } else if (headers['content-type']?.startsWith('text/event-stream')) {
      for await (const { data, json } of readEvents(body, () => {})) if (data) yield unwrap(json, request);
    } else {
      yield unwrap(JSON.parse(await text(body)), request);
    }
  }

  close() {
    this.#http1.destroy();
    for (const { session } of this.#sessions) session.destroy();
  }

  async #send(request: Request): Promise<Response> {
    const { method = 'POST', path, type = 'application/json', body } = encode(request);
    const url = new URL(request.base + path);
    const headers = { ...request.headers, 'a2a-version': '1.0', 'content-type': type };
    const { signal } = request;
    if (!request.http2) {
      const outgoing = https.request(url, { method, headers, agent: this.#http1 }).on('error', () => {});
      // Given the signal itself, Node throws an uncaught error when an abort meets the end of the reply.
      signal.addEventListener('abort', () => outgoing.destroy());
      upload(outgoing, body, request);
      const [reply] = (await once(outgoing, 'response')) as [IncomingMessage];
      return { headers: reply.headers, body: reply };
    }

    const shared = this.#sessionFor(url.origin);
    const stream = shared.session.request(
      { ':method': method, ':path': url.pathname, te: 'trailers', ...headers },
      { signal },
    );
    shared.calls++;
    stream.once('close', () => shared.calls--);
    upload(stream, body, request);
    return new Promise((resolve, reject) => {
      stream.on('error', reject).once('close', () => reject(new Error(`reset with code ${stream.rstCode}`)));
      stream.once('response', (received) => {
        stream.once('trailers', (trailers) => Object.assign(received, trailers));
        resolve({ headers: received, body: stream });
      });
    });
  }

  /** The least busy one, so that none falls idle and is closed under a call. */
  #sessionFor(origin: string) {
    const open = [...this.#sessions].filter((one) => one.origin === origin && !one.session.closed);
    const [idlest] = open.toSorted((a, b) => a.calls - b.calls);
    if (idlest && idlest.calls < CALLS_PER_SESSION) return idlest;
    const shared = { origin, session: http2.connect(origin, { ...this.#trust, maxSessionMemory: 64 }), calls: 0 };
    // A session's error is also its streams', where it is reported.
    shared.session.on('error', () => {}).once('close', () => this.#sessions.delete(shared));
    this.#sessions.add(shared);
    return shared;
  }
}

function upload(out: Writable, body: string | Buffer | undefined, { midUpload }: Request) {
  if (!body || !midUpload) return void out.end(body);
  const bytes = Buffer.from(body);
  const half = bytes.length >> 1;
  out.write(bytes.subarray(0, half), () => void midUpload().then(() => out.end(bytes.subarray(half))));
}

function encode({ binding, operation, id, params }: Request) {
  const { rest, grpc } = OPERATIONS[operation];
  if (binding === 'grpc') return { path: grpc.path, type: 'application/grpc', body: grpc.request.write(params) };
  if (binding === 'jsonrpc')
    return { path: '', body: JSON.stringify({ jsonrpc: '2.0', id, method: operation, params }) };
  const path = rest.replace('{id}', params.id);
  return operation === 'GetTask' || operation === 'ListTasks'
    ? { method: 'GET', path }
    : { path, body: JSON.stringify(params) };
}

function unwrap(json: any, { binding, id, midUpload }: Request) {
  // The gateway cannot know the id of a request that it refuses before the body has arrived.
  const isUnread = midUpload && json.error && json.id === null;
  if (binding === 'jsonrpc' && json.id !== id && !isUnread)
    throw new Error(`the reply is to another call: ${JSON.stringify(json)}`);
  if (json.error) throw new ErrorReply(json.error.code, json.error.message);
  return binding === 'jsonrpc' ? json.result : json;
}
