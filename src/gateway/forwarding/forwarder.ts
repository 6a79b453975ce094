import { setTimeout as delay } from 'node:timers/promises';
import type { Endpoint } from '../../a2a/card.ts';
import type { Dialect, Operation } from '../../a2a/operations.ts';
import { framingFor } from '../../bindings/codecs.ts';
import { type Frame, type Framing, opaqueFraming } from '../../bindings/framing.ts';
import type { Config } from '../../config/config.ts';
import { Refusal } from '../../core/refusal.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { ReplyHandler, Upstream, UpstreamCall, UpstreamRequest } from '../../upstream/upstream.ts';
import { replyDropped } from '../capacity/refusals.ts';
import type { InFlightRequest, PendingIo } from '../in-flight.ts';
import type { Agent } from '../snapshot.ts';
import type { AgentSide } from '../targets/target.ts';
import { badReply, splitFrames, timedOut } from './errors.ts';

const COST_PER_TURN = 16 * 1024;
/** Handling one frame takes about as long as reading this many bytes. */
const FRAME_COST = 256;
const MEMORY_POLL_MS = 20;

/** Where one request goes. A declared route has no endpoint and no dialect. */
export interface Destination {
  readonly agent: string;
  readonly upstream: Upstream;
  readonly endpoint: Endpoint | undefined;
  readonly dialect: Dialect | undefined;
}

export interface AgentRequest {
  readonly to: Destination;
  readonly operation: Operation;
  readonly message: UpstreamRequest;
  /** Replaces `timeouts.reply`. */
  readonly timeoutMs?: number | undefined;
}

export interface ReplyHead {
  readonly status: number;
  readonly headers: ReplyHeaders;
  readonly framing: Framing;
  /** The instance of the agent that answered. */
  readonly instance: string;
}

/** Receives an agent's reply. While a promise that it returned is pending, the agent is not read. */
export interface ReplyConsumer {
  /** Returns whether the reply is a stream. A stream has no deadline, only a limit on silence. */
  onHead(head: ReplyHead): boolean;
  onFrame(frame: Frame, head: ReplyHead): Promise<void> | undefined;
  /** Only gRPC has trailers. */
  onEnd(head: ReplyHead, trailers: ReplyHeaders | undefined): void;
  /** Called many times a second while the forwarder waits for the agent. */
  onIdle?(now: number): Promise<void> | undefined;
  /** Called last, whether or not the reply was complete. */
  onClose?(): void;
}

export function destinationAt(
  { name, connection }: Agent,
  upstream: Upstream,
  side: AgentSide | undefined,
): Destination {
  const endpoint = side && connection.endpointAt(upstream, side.endpoint);
  return { agent: name, upstream, endpoint, dialect: side?.dialect };
}

/**
 * Sends a request to an agent, and passes the reply to `consumer` frame by frame. Every call to an agent goes through
 * here, so all have the same timeouts and size limits. The reply counts as `inFlight`'s memory, and stops if it is aborted.
 */
export function forward(
  inFlight: InFlightRequest,
  config: Config,
  { message, to, operation, timeoutMs }: AgentRequest,
  consumer: ReplyConsumer,
): Promise<void> {
  const grpcPort = to.endpoint?.binding === 'grpc' ? (to.endpoint.port ?? 0) : undefined;
  const isSlow = to.dialect !== undefined && (operation.action === 'send' || operation.streams);
  return new Forwarder(inFlight, config, to, isSlow ? 'send' : 'reply', timeoutMs, consumer).run({
    ...message,
    grpcPort,
  });
}

/** It keeps no reference to the request's body, which would otherwise stay in memory for as long as a stream. */
class Forwarder implements ReplyHandler, PendingIo {
  #call: UpstreamCall | undefined;
  #head: ReplyHead | undefined;
  #status = 0;
  #trailers: ReplyHeaders | undefined;
  readonly #queue: Frame[] = [];
  #queueAt = 0;
  /** The work done since the last check for a turn, in bytes. */
  #cost = 0;
  #agentDone = false;
  #isPaused = false;
  #isStream = false;
  #lastActivity = performance.now();
  #settle: ((error?: unknown) => void) | undefined;

  constructor(
    private readonly inFlight: InFlightRequest,
    private readonly config: Config,
    private readonly to: Destination,
    private readonly timeout: 'send' | 'reply',
    private readonly timeoutMs: number | undefined,
    private readonly consumer: ReplyConsumer,
  ) {}

  run(request: UpstreamRequest): Promise<void> {
    const done = new Promise<void>((resolve, reject) => {
      this.#settle = (error) => (error === undefined ? resolve() : reject(error));
    });
    try {
      this.inFlight.waitFor(this);
      this.#call = this.to.upstream.send(request, this);
    } catch (error) {
      this.#finish(error);
    }
    return done;
  }

  onHeaders(status: number, headers: ReplyHeaders): void {
    this.#status = status;
    this.#guarded(() => {
      const framing = selectFraming(this.to, status, String(headers['content-type'] ?? ''));
      this.#head = { status, headers, framing, instance: this.#call?.instance ?? '' };
      // A gRPC error may come as headers alone, with no trailers.
      if (headers['grpc-status'] !== undefined) this.#trailers = headers;
      this.inFlight.holdings.holdReply(0, this.config.limits);
      this.#isStream = this.consumer.onHead(this.#head);
      if (this.#isStream) this.#lastActivity = performance.now();
    });
  }

  onData(chunk: Buffer): void {
    const framing = this.#head?.framing;
    if (!framing) return;
    this.#guarded(() => {
      if (this.#isStream) this.#lastActivity = performance.now();
      const before = framing.buffered;
      for (const frame of splitFrames(framing, chunk, this.to.agent, this.config.limits.replyBytes))
        this.#queue.push(frame);
      this.inFlight.holdings.holdReply(before + chunk.length, this.config.limits);
      this.#pace(chunk.length);
      this.#drain();
    });
  }

  onEnd(trailers: ReplyHeaders | undefined): void {
    this.#guarded(() => {
      const framing = this.#head?.framing;
      this.#trailers ??= trailers;
      if (this.#status >= 500 && framing?.kind === 'whole' && framing.buffered === 0) throw new Error('it is empty');
      for (const frame of framing?.end() ?? []) this.#queue.push(frame);
      this.#agentDone = true;
      this.#drain();
    });
  }

  onError(refusal: Refusal): void {
    this.abort(refusal);
  }

  tick(now: number): void {
    // While the caller or the store is slow, the agent is not being read, so its silence means nothing.
    if (this.#isPaused) return;
    const setting = this.#isStream ? 'streamSilence' : this.timeout;
    const limit = this.timeoutMs ?? this.config.timeouts[setting];
    if (now - this.#lastActivity < limit) return this.#pauseFor(this.consumer.onIdle?.(now));
    this.#call?.abort(true);
    this.abort(timedOut(this.to.agent, limit, setting, this.timeout === 'send'));
  }

  abort(reason: unknown): void {
    this.#call?.abort();
    this.#finish(reason);
  }

  /** Passes on the queued frames in order. It is synchronous until the consumer returns a promise. */
  #drain(): void {
    const head = this.#head;
    while (head && this.#settle && !this.#isPaused) {
      const frame = this.#queue[this.#queueAt++];
      if (frame) {
        this.#pauseFor(this.consumer.onFrame(frame, head));
        this.#pace(FRAME_COST);
        continue;
      }
      this.#queue.length = this.#queueAt = 0;
      if (this.#agentDone) return this.#complete(head);
      if (this.#isStream) this.inFlight.holdings.holdReply(head.framing.buffered, this.config.limits);
      if (!this.inFlight.holdings.mayReadReply(this.config.limits)) this.#pauseFor(this.#waitForMemory());
      return;
    }
  }

  /** While the gateway is busy, a large or fast reply continues only in its caller's turns. */
  #pace(cost: number): void {
    if ((this.#cost += cost) < COST_PER_TURN || this.#isPaused) return;
    this.#cost = 0;
    this.#pauseFor(this.inFlight.waitIfBusy());
  }

  /** The agent has acted on the call, so its reply waits for memory. The party's other replies will be read or dropped. */
  async #waitForMemory(): Promise<void> {
    const { holdings } = this.inFlight;
    const deadline = performance.now() + this.config.timeouts.stalledReader;
    do {
      if (performance.now() > deadline) throw replyDropped(holdings.party);
      await delay(MEMORY_POLL_MS);
    } while (this.#settle && !holdings.mayReadReply(this.config.limits));
  }

  #pauseFor(pending: Promise<void> | undefined): void {
    if (!pending) return;
    this.#isPaused = true;
    if (!this.#agentDone) this.#call?.pause();
    const resume = (): void => {
      this.#isPaused = false;
      this.#lastActivity = performance.now();
      this.#drain();
      if (!this.#isPaused && !this.#agentDone) this.#call?.resume();
    };
    pending.then(
      () => this.#guarded(resume),
      (error: unknown) => this.#fail(error),
    );
  }

  #complete(head: ReplyHead): void {
    const isGrpc = head.framing.kind === 'grpc';
    if (isGrpc && this.#trailers?.['grpc-status'] === undefined) throw new Error('it ended without a gRPC status');
    this.consumer.onEnd(head, isGrpc ? this.#trailers : undefined);
    this.#finish(undefined);
  }

  #guarded(step: () => void): void {
    try {
      step();
    } catch (error) {
      this.#fail(error);
    }
  }

  #fail(error: unknown): void {
    this.abort(badReply(this.to.agent, this.#status, error));
  }

  #finish(error: unknown): void {
    const settle = this.#settle;
    if (!settle) return;
    this.#settle = undefined;
    this.inFlight.doneWaiting();
    if (this.#call?.sent) {
      this.inFlight.reachedAgent = true;
      this.inFlight.record.instance = this.#call.instance;
    }
    this.consumer.onClose?.();
    settle(error);
  }
}

/** Throws for a reply that must not reach the caller: redirects and error pages may show internal addresses. */
function selectFraming({ agent, dialect }: Destination, status: number, contentType: string): Framing {
  const isRedirect = status >= 300 && status < 400;
  if (dialect && isRedirect) throw new Error('it redirects, which the gateway never follows');
  if (dialect) return framingFor(dialect.binding, status, contentType);

  const isErrorPage =
    status >= 400 && (contentType.startsWith('text/html') || (status >= 500 && !contentType.includes('json')));
  if (isErrorPage && status === 404) throw new Refusal('unknown_route', `${agent} has no such file`);
  if (isErrorPage || (isRedirect && status !== 304)) throw new Error('it is an error page or a redirect');
  return opaqueFraming;
}
