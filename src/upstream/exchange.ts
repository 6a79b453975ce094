import type { Caller } from '../core/caller.ts';
import { asRefusal, GRPC_CODES, messageOf, Refusal } from '../core/refusal.ts';
import type { UpstreamCredential } from './credential.ts';
import { brokeOff, rejectedGateway, unreachable } from './errors.ts';
import { VIA } from './headers.ts';
import type { Instance } from './instance.ts';
import type { UpstreamPool } from './pool.ts';
import type { UpstreamSettings } from './settings.ts';
import type { ReplyHeaders, TransportListener, TransportRequest, TransportStream } from './transport.ts';

export interface UpstreamRequest extends Omit<TransportRequest, 'headers'> {
  /** Flat, lower-case and end-to-end only. `host`, `via`, the length and the gateway's credential are added. */
  readonly headers: readonly string[];
  /** Present for gRPC. 0 means the upstream's own port. */
  readonly grpcPort?: number | undefined;
  /** The instance that created the task or context that the call refers to. */
  readonly instance?: string | undefined;
  /** Whose circuit the call must pass. Without it, only the circuits for everyone apply. */
  readonly caller?: Caller | undefined;
}

/** Never called from within `send` or `resume`, nor after `abort`. The last call is `onEnd` or `onError`. */
export interface ReplyHandler {
  onHeaders(status: number, headers: ReplyHeaders): void;
  onData(chunk: Buffer): void;
  /** `trailers` is set only for gRPC, and not when the gRPC status came with the headers. */
  onEnd(trailers: ReplyHeaders | undefined): void;
  onError(refusal: Refusal): void;
}

export interface UpstreamCall {
  /** The same on every replica. A retry changes it, so it is final only once `sent`. */
  readonly instance: string;
  /** Whether the agent may have seen any of the call. */
  readonly sent: boolean;
  /** Delays `onData`, `onEnd` and `onError` until `resume`. */
  pause(): void;
  resume(): void;
  abort(timedOut?: boolean): void;
}

/** What all calls to one set of instances share. */
export interface UpstreamTarget {
  readonly settings: UpstreamSettings;
  readonly pool: UpstreamPool;
  readonly credential: UpstreamCredential;
}

const UNAUTHENTICATED = String(GRPC_CODES.UNAUTHENTICATED);

/** One call to an agent. It picks an instance, retries once if nothing was sent, and relays the reply. */
export class Exchange implements UpstreamCall, TransportListener {
  sent = false;
  readonly #target: UpstreamTarget;
  readonly #grpc: boolean;
  readonly #caller: Caller | undefined;
  #instance: Instance | undefined;
  #mayRetry = false;
  /** Cleared once it is sent, so that its body can be freed while a stream continues. */
  #request: UpstreamRequest | undefined;
  #handler: ReplyHandler | undefined;
  #stream: TransportStream | undefined;
  #responded = false;
  /** The agent will send nothing more, but events may still be queued for the handler. */
  #closed = false;
  #paused = false;
  /** Events that wait for the handler. While it is defined, new events are queued too. */
  #queue: (() => void)[] | undefined;

  /** Throws a refusal if it is known already that no instance can take the call. */
  constructor(target: UpstreamTarget, request: UpstreamRequest, handler: ReplyHandler) {
    this.#target = target;
    this.#request = request;
    this.#handler = handler;
    this.#grpc = request.grpcPort !== undefined;
    this.#caller = request.caller;
    if (target.pool.discovered) this.#chooseInstance(request);
    void this.#send(request);
  }

  get instance(): string {
    return this.#instance?.id ?? '';
  }

  pause(): void {
    this.#paused = true;
  }

  resume(): void {
    this.#paused = false;
    if (this.#queue !== undefined) this.#scheduleFlush();
  }

  abort(timedOut = false): void {
    // A call that was not sent may have waited behind this caller's others, so it says nothing about the instance.
    if (timedOut && this.sent && !this.#closed && !this.#responded) this.#countFailure('no reply in time');
    this.#handler = undefined;
    this.#queue = undefined;
    this.#cancel();
  }

  onRequestStart(): void {
    this.sent = true;
    this.#request = undefined;
    this.#instance?.connected(this.#grpc);
  }

  onResponseStart(status: number, headers: ReplyHeaders): void {
    this.#responded = true;
    // A 500 is usually about one message, so only the statuses that describe the server count as failures.
    if (status >= 502 && status <= 504) this.#countFailure(`it answered ${status}`);
    else this.#instance?.succeeded(this.#grpc, this.#caller);
    if ((status === 401 || headers['grpc-status'] === UNAUTHENTICATED) && this.#failAsGatewayRejected()) return;
    this.#run(() => this.#handler?.onHeaders(status, headers));
  }

  onResponseData(chunk: Buffer): boolean {
    return this.#runOrQueue(() => this.#handler?.onData(chunk));
  }

  onResponseEnd(trailers: ReplyHeaders | undefined): void {
    this.#close();
    if (trailers?.['grpc-status'] === UNAUTHENTICATED && this.#failAsGatewayRejected()) return;
    this.#runOrQueue(() => {
      this.#handler?.onEnd(trailers);
      this.#handler = undefined;
    });
  }

  onTransportError(error: unknown): void {
    const { settings, pool } = this.#target;
    this.#stream = undefined;
    if (!this.#responded) this.#countFailure(error);
    const unsent = this.#request;
    const other = unsent && this.#mayRetry && pool.next(this.#grpc, this.#caller, this.#instance);
    if (!other) return this.#fail((this.sent ? brokeOff : unreachable)(settings, this.instance, error));
    this.#mayRetry = false;
    this.#instance = other;
    void this.#send(unsent);
  }

  onInvalidRequest(error: unknown): void {
    const message = 'the request has a header or path that cannot be forwarded';
    this.#fail(new Refusal('invalid_request', message, { detail: messageOf(error) }));
  }

  #countFailure(cause: unknown): void {
    if (this.sent) this.#instance?.failed(this.#grpc, this.#caller, cause);
    else this.#instance?.connectFailed(this.#grpc, cause);
  }

  #chooseInstance(request: UpstreamRequest): Instance {
    this.#instance = this.#target.pool.choose(request.instance, this.#grpc, this.#caller);
    // A call about a task stays with that task's instance. Any other would answer that the task does not exist.
    this.#mayRetry = request.instance !== this.#instance.id;
    return this.#instance;
  }

  async #send(request: UpstreamRequest): Promise<void> {
    const { pool, credential } = this.#target;
    try {
      // Just after a reload, discovery may not have finished yet.
      if (!pool.discovered) await pool.ready;
      const headers = await credential.addTo(request.headers);
      if (this.#closed) return;
      const instance = this.#instance ?? this.#chooseInstance(request);
      const { method, path, body, grpcPort } = request;
      const stream = instance.send({ method, path, headers: [...headers, 'via', VIA], body }, grpcPort, this);
      if (!this.#closed) this.#stream = stream;
    } catch (error) {
      this.#fail(asRefusal(error));
    }
  }

  /** Passing on the 401 would tell the caller that its own credential is wrong. That is true only for `passthrough`. */
  #failAsGatewayRejected(): boolean {
    const { settings, credential } = this.#target;
    if (settings.auth === 'passthrough') return false;
    credential.invalidate();
    this.#fail(rejectedGateway(settings, `${this.instance} answered ${this.#grpc ? 'UNAUTHENTICATED' : 401}`));
    return true;
  }

  /** Returns false if the event was queued. */
  #runOrQueue(event: () => void): boolean {
    const ready = !this.#paused && this.#queue === undefined;
    if (ready) this.#run(event);
    else (this.#queue ??= []).push(() => this.#run(event));
    return ready;
  }

  #run(event: () => void): void {
    try {
      event();
    } catch (error) {
      this.#queue = undefined;
      this.#fail(asRefusal(error));
    }
  }

  #fail(refusal: Refusal): void {
    this.#cancel();
    (this.#queue ??= []).push(() => {
      const handler = this.#handler;
      this.#handler = undefined;
      handler?.onError(refusal);
    });
    this.#scheduleFlush();
  }

  #cancel(): void {
    this.#stream?.cancel();
    this.#close();
  }

  #close(): void {
    this.#closed = true;
    this.#stream = undefined;
    this.#request = undefined;
  }

  /** Uses a microtask, because undici's parser cannot be resumed from inside one of its callbacks. */
  #scheduleFlush(): void {
    queueMicrotask(() => {
      while (!this.#paused && this.#queue?.length) this.#queue.shift()?.();
      if (this.#paused) return;
      this.#queue = undefined;
      this.#stream?.resume();
    });
  }
}
