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

/** A large body is written in pieces of this size, so that a slow reader can be told from one that has stopped. */
const SLICE = 256 * 1024;
const NEVER = Number.POSITIVE_INFINITY;

type Trailers = Readonly<Record<string, string | string[] | undefined>>;

/** The response to one request. Writes respect back-pressure, and a reader that stalls is dropped. */
export class Outbound {
  /** Flat headers that go out with any response. */
  readonly always: string[];
  /** How the response is framed, once its head is out. Only events and gRPC can still end in a refusal. */
  began: FramingKind | undefined = undefined;
  isClosed = false;
  readonly #response: ServerResponse;
  /** Present for HTTP/2. */
  readonly #stream: ServerHttp2Stream | undefined;
  #closeAfterwards: boolean;
  #ended = false;
  /** The writing of a large frame, while it lasts. */
  #midFrame: Promise<void> | undefined;
  #stalledAt = NEVER;
  #wake: (() => void) | undefined;

  constructor(
    { response, overflow }: IncomingRequest,
    private readonly record: CallRecord,
    private readonly traffic: InFlightRequests,
    private readonly stallMs: number,
  ) {
    this.always = ['x-request-id', record.id];
    this.#response = response;
    this.#stream = (response as { stream?: ServerHttp2Stream }).stream;
    this.#closeAfterwards = overflow !== undefined;
  }

  /** `headers` is flat, and is added to. */
  begin(kind: FramingKind, status: number, headers: string[]): void {
    this.began = kind;
    this.record.status = status;
    for (const text of this.always) headers.push(text);
    if (!this.#stream && (this.#closeAfterwards || this.traffic.draining)) headers.push('connection', 'close');
    this.#response.writeHead(status, headers);
  }

  flush(): void {
    this.#response.flushHeaders();
  }

  /** Returns a promise only if the caller must catch up first. It resolves when the caller has, or has gone. */
  write(bytes: Buffer | string): Promise<void> | undefined {
    if (this.isClosed || this.#ended) return undefined;
    if (typeof bytes !== 'string' && bytes.length > SLICE) return (this.#midFrame = this.#writeSlices(bytes));
    return this.#response.write(bytes) ? undefined : this.#drained();
  }

  end(last?: Buffer | string, trailers?: Trailers): void {
    if (this.isClosed || this.#ended) return;
    this.#ended = true;
    this.#stalledAt = performance.now() + this.stallMs;
    if (trailers) this.#response.addTrailers(trailers);
    if (last === undefined || last.length === 0) this.#response.end();
    else this.#response.end(last);
  }

  /** A whole response. */
  send(status: number, headers: string[], body: Buffer | string): Promise<void> | undefined {
    if (status !== 204 && status !== 304) headers.push('content-length', String(Buffer.byteLength(body)));
    this.begin('whole', status, headers);
    if (body.length > SLICE)
      return this.#writeSlices(typeof body === 'string' ? Buffer.from(body) : body).then(() => this.end());
    this.end(body);
    return undefined;
  }

  sendJson(
    body: object,
    headers: readonly string[] = ['cache-control', 'no-store'],
    status = 200,
  ): Promise<void> | undefined {
    return this.send(status, ['content-type', JSON_TYPE, ...headers], JSON.stringify(body));
  }

  /** The one place where a refusal becomes bytes, however far the response has come. */
  refuse(refusal: Refusal, wire: ServerCodec): void {
    if (this.isClosed || this.#ended) return;
    const { headers = {}, retryAfterSeconds } = refusal.options;
    // An unknown task gets exactly an agent's answer, the same each time.
    const message =
      refusal.reason === 'task_not_found' ? refusal.message : `${refusal.message} (request ${this.record.id})`;
    if (this.began === 'whole' || this.began === 'opaque') return this.#breakOff();
    if (this.#midFrame) return void this.#midFrame.then(() => this.refuse(refusal, wire));
    if (this.began === 'events') return this.end(wire.formatStreamError?.(refusal, message));

    const said = wire.formatError(refusal, message);
    const more = retryAfterSeconds === undefined ? headers : { ...headers, 'retry-after': String(retryAfterSeconds) };
    const head = ['content-type', said.contentType, 'cache-control', 'no-store'];
    if (!said.trailers) return void this.send(said.status, head.concat(...Object.entries(more)), said.body);
    if (!this.began) this.begin('grpc', said.status, head);
    this.end(undefined, { ...more, ...said.trailers });
  }

  closeAfterwards(): void {
    this.#closeAfterwards = true;
  }

  /** Notes that the response has closed, and says whether that came too soon. */
  closed(): boolean {
    this.isClosed = true;
    this.#wake?.();
    return !this.#ended;
  }

  tick(now: number): void {
    // The whole answer has left, and the stream is open only because the caller has not finished its request.
    if (this.#ended && this.#stream?.state.localClose) this.#stream.close();
    if (now < this.#stalledAt) return;
    const message = `the caller read nothing for ${formatDuration(this.stallMs)} (timeouts.stalledReader)`;
    this.record.refusal ??= new Refusal('caller_too_slow', message);
    this.#breakOff();
  }

  /** With an error, since over HTTP/2 a stream destroyed without one looks complete. */
  #breakOff(): void {
    this.#stalledAt = NEVER;
    this.#response.destroy(new Error('the response was broken off'));
  }

  async #writeSlices(bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length && !this.isClosed; at += SLICE) await this.write(bytes.subarray(at, at + SLICE));
    this.#midFrame = undefined;
  }

  #drained(): Promise<void> {
    this.#stalledAt = performance.now() + this.stallMs;
    return new Promise((resolve) => {
      this.#wake = (): void => {
        if (!this.#ended) this.#stalledAt = NEVER;
        resolve();
      };
      this.#response.once('drain', this.#wake);
    });
  }
}
