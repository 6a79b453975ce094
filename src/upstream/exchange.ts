import { asRefusal, GRPC_CODES, messageOf, Refusal } from '../core/refusal.ts';
import type { UpstreamCredential } from './credential.ts';
import { brokeOff, rejectedGateway, unreachable } from './errors.ts';
import { VIA } from './headers.ts';
import type { Instance } from './instance.ts';
import type { UpstreamPool } from './pool.ts';
import type { UpstreamSettings } from './settings.ts';
import type { ReplyHeaders, TransportListener, TransportStream } from './transport.ts';

export interface UpstreamRequest {
  readonly method: string;
  /** With its query. */
  readonly path: string;
  /** Flat, lower-case and end-to-end only. `host`, `via`, the length and the gateway's credential are added. */
  readonly headers: readonly string[];
  readonly body: Buffer | null;
  /** Present for gRPC. 0 means the upstream's own port. */
  readonly grpcPort?: number | undefined;
  /** The instance that made the task or context which the call is about. */
  readonly instance?: string | undefined;
}

/** Never called from within `send` or `resume`, nor after `abort`. The last call is `onEnd` or `onError`. */
export interface ReplyHandler {
  onHeaders(status: number, headers: ReplyHeaders): void;
  onData(chunk: Buffer): void;
  /** Only gRPC has trailers, and not even it when the status came with the headers. */
  onEnd(trailers: ReplyHeaders | undefined): void;
  onError(refusal: Refusal): void;
}

export interface UpstreamCall {
  /** The same on every replica. A retry changes it, so it is final only once `sent`. */
  readonly instance: string;
  /** Whether the agent may have seen any of the call. */
  readonly sent: boolean;
  /** Holds back data, the end and errors alike. */
  pause(): void;
  resume(): void;
  abort(timedOut?: boolean): void;
}

/** What all calls to one set of instances share. */
export interface UpstreamTarget {
  readonly settings: UpstreamSettings;
  readonly fleet: UpstreamPool;
  readonly credential: UpstreamCredential;
  /** Frees a call's place under `agentInFlight`. */
  readonly release: () => void;
}

const UNAUTHENTICATED = String(GRPC_CODES.UNAUTHENTICATED);

/** One call to an agent, from its first attempt to the last word to its handler. */
export class Exchange implements UpstreamCall, TransportListener {
  sent = false;
  readonly #route: UpstreamTarget;
  readonly #grpc: boolean;
  #instance: Instance | undefined;
  #mayRetry = false;
  #request: UpstreamRequest | undefined;
  #handler: ReplyHandler | undefined;
  #wire: TransportStream | undefined;
  #answered = false;
  /** Nothing more will come from the agent, though the handler may not have heard all of it. */
  #settled = false;
  #paused = false;
  /** What the handler has yet to be told, in order. */
  #held: (() => void)[] | undefined;

  /** Throws a refusal if it is known already that no instance can take the call. */
  constructor(route: UpstreamTarget, request: UpstreamRequest, handler: ReplyHandler) {
    this.#route = route;
    this.#request = request;
    this.#handler = handler;
    this.#grpc = request.grpcPort !== undefined;
    // Just after a reload, discovery may not have answered yet.
    const starting = route.fleet.discovered ? this.#start() : route.fleet.ready.then(() => this.#start());
    starting?.catch((error: unknown) => this.#fail(asRefusal(error)));
  }

  get instance(): string {
    return this.#instance?.id ?? '';
  }

  pause(): void {
    this.#paused = true;
  }

  resume(): void {
    this.#paused = false;
    if (this.#held !== undefined) this.#flushSoon();
  }

  abort(timedOut = false): void {
    if (timedOut && !this.#settled && !this.#answered) this.#instance?.failed(this.#grpc, 'no reply in time');
    this.#handler = undefined;
    this.#held = undefined;
    this.#hangUp();
  }

  onRequestStart(): void {
    this.sent = true;
    this.#request = undefined;
  }

  onResponseStart(status: number, headers: ReplyHeaders): void {
    this.#answered = true;
    // Any caller can provoke a 500, so only the statuses that speak of the server itself count against it.
    if (status >= 502 && status <= 504) this.#instance?.failed(this.#grpc, `it answered ${status}`);
    else this.#instance?.succeeded(this.#grpc);
    if ((status === 401 || headers['grpc-status'] === UNAUTHENTICATED) && this.#refuseAsOurs()) return;
    try {
      this.#handler?.onHeaders(status, headers);
    } catch (error) {
      this.#fail(asRefusal(error));
    }
  }

  onResponseData(chunk: Buffer): boolean {
    if (this.#paused || this.#held !== undefined) {
      this.#hold(() => this.#tellData(chunk));
      return false;
    }
    this.#tellData(chunk);
    return true;
  }

  onResponseEnd(trailers: ReplyHeaders | undefined): void {
    this.#settle();
    if (trailers?.['grpc-status'] === UNAUTHENTICATED && this.#refuseAsOurs()) return;
    if (this.#paused || this.#held !== undefined) this.#hold(() => this.#tellEnd(trailers));
    else this.#tellEnd(trailers);
  }

  onTransportError(error: unknown): void {
    const { settings, fleet } = this.#route;
    const failed = this.#instance;
    this.#wire = undefined;
    if (!this.#answered) failed?.failed(this.#grpc, error);
    const other = this.#mayRetry && !this.sent ? fleet.next(this.#grpc, failed) : undefined;
    if (other === undefined) return this.#fail((this.sent ? brokeOff : unreachable)(settings, this.instance, error));
    this.#mayRetry = false;
    this.#instance = other;
    queueMicrotask(() => this.#attempt());
  }

  onInvalidRequest(error: unknown): void {
    const message = 'the request has a header or path that cannot be forwarded';
    this.#fail(new Refusal('invalid_request', message, { detail: messageOf(error) }));
  }

  #start(): Promise<void> | undefined {
    if (this.#request === undefined) return undefined;
    const { fleet, credential } = this.#route;
    this.#instance = fleet.choose(this.#request.instance, this.#grpc);
    // Any other instance would answer that the task does not exist.
    this.#mayRetry = this.#request.instance !== this.#instance.id;
    const preparing = credential.prepare();
    if (preparing === undefined) this.#attempt();
    return preparing?.then(() => this.#attempt());
  }

  #attempt(): void {
    if (this.#request === undefined || this.#instance === undefined) return;
    const { method, path, headers, body, grpcPort } = this.#request;
    const outgoing = { method, path, headers: this.#route.credential.addTo(headers), body };
    outgoing.headers.push('via', VIA);
    const wire = this.#instance.send(outgoing, grpcPort, this);
    if (!this.#settled) this.#wire = wire;
  }

  /** A caller must not be told to log in again when it is the gateway that was turned away. */
  #refuseAsOurs(): boolean {
    const { settings, credential } = this.#route;
    if (settings.auth === 'passthrough') return false;
    credential.rejected();
    this.#fail(rejectedGateway(settings, `${this.instance} answered ${this.#grpc ? 'UNAUTHENTICATED' : 401}`));
    return true;
  }

  #tellData(chunk: Buffer): void {
    try {
      this.#handler?.onData(chunk);
    } catch (error) {
      this.#held = undefined;
      this.#fail(asRefusal(error));
    }
  }

  #tellEnd(trailers: ReplyHeaders | undefined): void {
    try {
      this.#handler?.onEnd(trailers);
      this.#handler = undefined;
    } catch (error) {
      this.#fail(asRefusal(error));
    }
  }

  #fail(refusal: Refusal): void {
    this.#hangUp();
    this.#hold(() => {
      const handler = this.#handler;
      this.#handler = undefined;
      handler?.onError(refusal);
    });
    this.#flushSoon();
  }

  #hangUp(): void {
    this.#wire?.cancel();
    this.#settle();
  }

  #settle(): void {
    if (this.#settled) return;
    this.#settled = true;
    this.#wire = undefined;
    this.#request = undefined;
    this.#route.release();
  }

  #hold(tell: () => void): void {
    this.#held ??= [];
    this.#held.push(tell);
  }

  /** Not at once, for undici's parser cannot be resumed from inside any of its callbacks. */
  #flushSoon(): void {
    queueMicrotask(() => {
      while (!this.#paused && this.#held?.length) this.#held.shift()?.();
      if (this.#paused) return;
      this.#held = undefined;
      this.#wire?.resume();
    });
  }
}
