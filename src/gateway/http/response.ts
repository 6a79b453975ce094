import type { ServerResponse } from 'node:http';
import type { ServerHttp2Stream } from 'node:http2';
import type { ServerCodec } from '../../bindings/binding.ts';
import type { FramingKind } from '../../bindings/framing.ts';
import { JSON_TYPE } from '../../bindings/json-body.ts';
import { formatDuration } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import type { CallRecord } from '../../telemetry/record.ts';
import type { InFlightRequests } from '../in-flight.ts';
import type { IncomingRequest } from './request.ts';

/** A large body is written in pieces of this size, to distinguish a slow reader from one that has stopped. */
const SLICE = 256 * 1024;
const BROKEN_OFF = new Error('the response was broken off');
const NEVER = Number.POSITIVE_INFINITY;

type Trailers = Readonly<Record<string, string | string[] | undefined>>;

/** The response to one request. Writes respect back-pressure, and a reader that stalls is dropped. */
export class HttpResponse {
  /** Sent with any response, as a flat list of names and values. */
  readonly commonHeaders: string[];
  /** Set once the headers are sent. After that, only `events` and `grpc` can still end with a refusal. */
  framing: FramingKind | undefined = undefined;
  /** Whether the gateway has written all of it. */
  ended = false;
  #isClosed = false;
  readonly #response: ServerResponse;
  /** Present for HTTP/2. */
  readonly #stream: ServerHttp2Stream | undefined;
  #closeAfterwards = false;
  /** Present while a large frame is being written. */
  #midFrame: Promise<void> | undefined;
  #stalledAt = NEVER;
  #wake: (() => void) | undefined;

  constructor(
    { response }: IncomingRequest,
    private readonly record: CallRecord,
    private readonly inFlight: InFlightRequests,
    private stallMs: number,
  ) {
    this.commonHeaders = ['x-request-id', record.id];
    this.#response = response;
    this.#stream = (response as { stream?: ServerHttp2Stream }).stream;
  }

  /** Appends to `headers`, which is a flat list of names and values. */
  begin(kind: FramingKind, status: number, headers: string[]): void {
    this.framing = kind;
    this.record.status = status;
    for (const text of this.commonHeaders) headers.push(text);
    if (!this.#stream && (this.#closeAfterwards || this.inFlight.draining)) headers.push('connection', 'close');
    this.#response.writeHead(status, headers);
  }

  flush(): void {
    this.#response.flushHeaders();
  }

  /** Returns a promise only if the caller must catch up first. It resolves when the caller has, or has gone. */
  write(bytes: Buffer | string): Promise<void> | undefined {
    if (this.#isClosed || this.ended) return undefined;
    if (typeof bytes !== 'string' && bytes.length > SLICE) return (this.#midFrame = this.#writeSlices(bytes));
    return this.#response.write(bytes) ? undefined : this.#drained();
  }

  end(last?: Buffer | string, trailers?: Trailers): void {
    if (this.#isClosed || this.ended) return;
    this.ended = true;
    this.#stalledAt = performance.now() + this.stallMs;
    if (trailers) this.#response.addTrailers(trailers);
    if (last === undefined || last.length === 0) this.#response.end();
    else this.#response.end(last);
  }

  /** A whole response. */
  async send(status: number, headers: string[], body: Buffer | string): Promise<void> {
    if (status !== 204 && status !== 304) headers.push('content-length', String(Buffer.byteLength(body)));
    this.begin('whole', status, headers);
    if (body.length <= SLICE) return this.end(body);
    await this.#writeSlices(typeof body === 'string' ? Buffer.from(body) : body);
    this.end();
  }

  sendJson(body: object, headers: readonly string[] = ['cache-control', 'no-store'], status = 200): Promise<void> {
    return this.send(status, ['content-type', JSON_TYPE, ...headers], JSON.stringify(body));
  }

  /** The only place where a refusal is written, whether or not the response has begun. */
  refuse(refusal: Refusal, codec: ServerCodec): void {
    if (this.#isClosed || this.ended) return;
    const { headers = {}, retryAfterSeconds } = refusal.options;
    // The error for an unknown task is exactly an agent's, so it has no request id.
    const message =
      refusal.reason === 'task_not_found' ? refusal.message : `${refusal.message} (request ${this.record.id})`;
    if (this.framing === 'whole' || this.framing === 'opaque') return this.#reset();
    if (this.#midFrame) return void this.#midFrame.then(() => this.refuse(refusal, codec));
    if (this.framing === 'events') return this.end(codec.formatStreamError?.(refusal, message));

    const error = codec.formatError(refusal, message);
    const more = retryAfterSeconds === undefined ? headers : { ...headers, 'retry-after': String(retryAfterSeconds) };
    const head = ['content-type', error.contentType, 'cache-control', 'no-store'];
    if (!error.trailers) return void this.send(error.status, head.concat(...Object.entries(more)), error.body);
    if (!this.framing) this.begin('grpc', error.status, head);
    this.end(undefined, { ...more, ...error.trailers });
  }

  /** On HTTP/2 it sends GOAWAY, so the connection's other calls continue. */
  closeConnectionAfterwards(): void {
    this.#closeAfterwards = true;
    this.#stream?.session?.close();
  }

  /** From now on the caller gets no time to read: what it has not taken by the next tick is dropped. */
  dropIfUnread(): void {
    this.stallMs = 0;
    if (this.#stalledAt !== NEVER) this.#stalledAt = 0;
  }

  onClose(): void {
    this.#isClosed = true;
    this.#wake?.();
  }

  tick(now: number): void {
    // Node can keep a closed stream for ever, if it was closed before its request had ended.
    if (this.#stream?.closed) return void this.#stream.destroy();
    // The whole response has been sent, and the stream is open only because the caller has not finished its request.
    if (this.ended && this.#stream?.state.localClose) this.#stream.close();
    if (now < this.#stalledAt) return;
    const message = `the caller read nothing for ${formatDuration(this.stallMs)} (timeouts.stalledReader)`;
    this.record.refusal ??= new Refusal('caller_too_slow', message);
    this.#reset();
  }

  /** Passes an error, since an HTTP/2 stream that is destroyed without one looks complete. */
  #reset(): void {
    this.#stalledAt = NEVER;
    this.#response.destroy(BROKEN_OFF);
  }

  async #writeSlices(bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length && !this.#isClosed; at += SLICE)
      await this.write(bytes.subarray(at, at + SLICE));
    this.#midFrame = undefined;
  }

  #drained(): Promise<void> {
    this.#stalledAt = performance.now() + this.stallMs;
    return new Promise((resolve) => {
      this.#wake = (): void => {
        if (!this.ended) this.#stalledAt = NEVER;
        resolve();
      };
      this.#response.once('drain', this.#wake);
    });
  }
}
