import { randomUUID } from 'node:crypto';
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { AuthRequest, Peer } from '../../authn/peer.ts';
import type { ServerCodec } from '../../bindings/binding.ts';
import { concat } from '../../bindings/framing.ts';
import { RestServerCodec } from '../../bindings/rest.ts';
import type { Config } from '../../config/config.ts';
import { formatDuration } from '../../core/clock.ts';
import { Refusal } from '../../core/refusal.ts';
import { CallRecord } from '../../telemetry/record.ts';
import type { InFlightRequests, Running } from '../in-flight.ts';
import { checkHeaders, checkPath, repeatedHeader } from './request-check.ts';
import { Outbound } from './response.ts';

/** A request as a listener hands it over. HTTP/2 comes through Node's compatibility layer, with the same surface. */
export interface IncomingRequest {
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  readonly peer: Peer;
  /** What the listener serves, if not everything: one agent's gRPC, or the webhook relay. */
  readonly only: { readonly agent: string } | 'relay' | undefined;
  /** Set when the connection or the call is one more than the gateway can take. */
  readonly overflow: Refusal | undefined;
  readonly upgrade?: { readonly socket: Duplex; readonly head: Buffer };
}

/** What a call is waiting for. */
export interface Phase {
  tick(now: number): void;
  /** `ABANDONED` if the caller has left. */
  interrupt(cause: Refusal | Abandoned): void;
}

/** Thrown to unwind a call whose caller has left. */
export const ABANDONED = Symbol('abandoned');
export type Abandoned = typeof ABANDONED;

const NO_BODY = Buffer.alloc(0);
const PLAIN = new RestServerCodec();

/** One request, from its arrival until its response has closed. */
export class Inbound implements AuthRequest, Running {
  readonly record: CallRecord;
  readonly reply: Outbound;
  readonly headers: IncomingHttpHeaders;
  readonly method: string;
  readonly path: string;
  readonly query: string;
  readonly peer: Peer;
  readonly startedAt = performance.now();
  /** How refusals are worded; set once the binding is known. */
  wire: ServerCodec = PLAIN;
  phase: Phase | undefined = undefined;
  /** When the request was complete. */
  receivedAt = this.startedAt;
  bodyTouched = false;
  #repeated: ReadonlySet<string> | undefined;
  #held = 0;
  #interruption: Refusal | Abandoned | undefined;

  constructor(
    readonly arrival: IncomingRequest,
    readonly config: Config,
    private readonly traffic: InFlightRequests,
    now: number,
  ) {
    const { request, response, peer } = arrival;
    const { url = '', method = '' } = request;
    const mark = url.indexOf('?');
    this.path = mark === -1 ? url : url.slice(0, mark);
    this.query = mark === -1 ? '' : url.slice(mark + 1);
    this.method = method;
    this.headers = request.headers;
    this.peer = peer;
    this.record = new CallRecord(randomUUID().slice(-12), now);
    this.reply = new Outbound(arrival, this.record, traffic, config.timeouts.stalledReader);
    traffic.add(this);
    response.on('close', () => {
      traffic.remove(this);
      traffic.bufferedBytes -= this.#held;
      this.#held = 0;
      if (this.reply.closed()) this.interrupt(ABANDONED);
    });
  }

  /** The checks that need no knowledge of where the request is going. */
  check(): void {
    if (this.arrival.overflow) throw this.arrival.overflow;
    this.#repeated = checkHeaders(this.headers, this.arrival.request.rawHeaders, this.config.limits);
    checkPath(this.path);
    // Only now, for a header of our own would upset the count by which repeated ones are found.
    if (this.record.traceparent !== undefined) this.headers.traceparent = this.record.traceparent;
  }

  /** The host name that was asked for. It picks an agent, and grants nothing. */
  get host(): string {
    return String(this.headers[':authority'] ?? this.headers.host ?? '')
      .replace(/:\d*$/, '')
      .toLowerCase();
  }

  header(name: string): string | undefined {
    if (this.#repeated?.has(name)) throw repeatedHeader(name);
    const value = this.headers[name];
    return typeof value === 'string' ? value : undefined;
  }

  /** Accounts for the bytes that this call now has in memory, and throws if there is no room for them. */
  hold(bytes: number, isRequest: boolean): void {
    if (this.reply.isClosed) return;
    const more = bytes - this.#held;
    if (more > 0) this.traffic.requireRoom(more, bytes, isRequest, this.config.limits.bufferedBytes);
    this.traffic.bufferedBytes += more;
    this.#held = bytes;
  }

  readBody(limit = this.config.limits.requestBytes, timeoutMs = this.config.timeouts.body): Promise<Buffer> {
    const { request } = this.arrival;
    const bodiless = this.method === 'GET' || this.method === 'HEAD' || this.method === 'DELETE';
    this.bodyTouched = true;
    return new Promise((resolve, reject) => {
      const chunks: Buffer[] = [];
      const deadline = this.startedAt + timeoutMs;
      let size = 0;
      const check = (length: number): void => {
        if (bodiless && length > 0) throw new Refusal('invalid_request', `a ${this.method} request has no body`);
        if (length > limit)
          throw new Refusal('too_large', `the request is larger than ${limit} bytes (limits.requestBytes)`);
      };
      const stop = (): void => {
        this.phase = undefined;
        request.off('data', onData).off('end', onEnd);
      };
      const interrupt = (cause: unknown): void => {
        stop();
        this.hold(0, true);
        reject(cause);
      };
      const onData = (chunk: Buffer): void => {
        try {
          check((size += chunk.length));
          this.hold(size, true);
          chunks.push(chunk);
        } catch (error) {
          interrupt(error);
        }
      };
      const onEnd = (): void => {
        stop();
        this.receivedAt = performance.now();
        resolve(size === 0 ? NO_BODY : concat(chunks));
      };
      const tick = (now: number): void => {
        if (now < deadline) return;
        this.reply.closeAfterwards();
        interrupt(
          new Refusal('caller_too_slow', `the body took longer than ${formatDuration(timeoutMs)} (timeouts.body)`),
        );
      };
      check(Number(this.headers['content-length'] ?? 0));
      this.enter({ tick, interrupt });
      request.on('data', onData).on('end', onEnd);
    });
  }

  /** An interruption may come between phases, when nothing is listening for it. */
  throwIfInterrupted(): void {
    if (this.#interruption) throw this.#interruption;
  }

  enter(phase: Phase): void {
    this.throwIfInterrupted();
    this.phase = phase;
  }

  tick(now: number): void {
    this.reply.tick(now);
    this.phase?.tick(now);
  }

  interrupt(cause: Refusal | Abandoned): void {
    this.#interruption ??= cause;
    this.phase?.interrupt(cause);
  }
}
