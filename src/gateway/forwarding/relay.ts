import type { Frame, Framing } from '../../bindings/framing.ts';
import { KEEP_ALIVE } from '../../bindings/sse.ts';
import { SECOND } from '../../core/clock.ts';
import type { Refusal } from '../../core/refusal.ts';
import type { Metrics } from '../../telemetry/metrics.ts';
import type { ReplyHeaders } from '../../upstream/transport.ts';
import type { ReplyHandler, Upstream, UpstreamCall, UpstreamRequest } from '../../upstream/upstream.ts';
import { replyHeaders, replyTrailers } from '../http/headers.ts';
import type { Inbound, Phase } from '../http/request.ts';
import { badReply, cut, timedOut } from './errors.ts';

/** What looks at a reply on its way through. */
export interface Inspector {
  readonly agent: string;
  /** Whether the call asks for a stream. */
  readonly streams: boolean;
  /** The setting that says how long the reply may take. */
  readonly wait: 'send' | 'reply';
  /** Throws if the reply cannot be relayed. */
  framing(status: number, contentType: string): Framing;
  /** Gives another payload if it must change. The frame leaves only once a promise has resolved. */
  inspect(payload: Buffer | string, status: number, instance: string): Buffer | undefined | Promise<Buffer | undefined>;
  /** Gives the gRPC trailers that the caller is to see. */
  trailers?(trailers: ReplyHeaders): ReplyHeaders;
  /** Why an open stream must end, if it must. Asked after each event and, with `fully`, once a second. */
  objection(fully: boolean): Refusal | undefined;
}

/** Carries one reply from the agent to the caller, frame by frame and in order, at the pace of the slower side. */
export class Relay implements ReplyHandler, Phase {
  #forwarding: UpstreamCall | undefined;
  #framing: Framing | undefined;
  #status = 0;
  /** The head, until it is sent. */
  #head: string[] | undefined;
  #trailers: ReplyHeaders | undefined;
  readonly #queue: Frame[] = [];
  #queueAt = 0;
  #agentDone = false;
  #waiting = false;
  #isStream = false;
  #heardAt = 0;
  #wroteAt = 0;
  #askedAt = 0;
  #settle: ((cause?: unknown) => void) | undefined;

  constructor(
    private readonly inbound: Inbound,
    private readonly inspector: Inspector,
    private readonly metrics: Metrics,
  ) {}

  /** Whether the agent may have seen any of the call. */
  get sent(): boolean {
    return this.#forwarding?.sent ?? false;
  }

  /** Resolves when the whole reply is on its way to the caller. */
  run(upstream: Upstream, request: UpstreamRequest): Promise<void> {
    // No closure may name the request, or its body would stay in memory for as long as a stream lasts.
    try {
      this.inbound.enter(this);
      this.#forwarding = upstream.send(request, this);
    } catch (error) {
      this.inbound.phase = undefined;
      return Promise.reject(error);
    }
    this.#heardAt = performance.now();
    this.inbound.record.overheadSeconds = (this.#heardAt - this.inbound.receivedAt) / SECOND;
    return new Promise((resolve, reject) => {
      this.#settle = (cause) => (cause === undefined ? resolve() : reject(cause));
    });
  }

  onHeaders(status: number, headers: ReplyHeaders): void {
    const { inbound, inspector } = this;
    this.#status = status;
    this.#guarded(() => {
      const framing = inspector.framing(status, String(headers['content-type'] ?? ''));
      const { kind } = framing;
      this.#framing = framing;
      // gRPC may put its status and metadata here, and have no trailers.
      if (headers['grpc-status'] !== undefined) this.#trailers = headers;
      this.#head = replyHeaders(this.#trailers ? { 'content-type': headers['content-type'] } : headers);
      if (inbound.method !== 'POST' || kind === 'events') this.#head.push('cache-control', 'no-store, no-transform');
      inbound.hold(0, false);
      if (kind === 'whole' || (kind === 'grpc' && !inspector.streams)) return;

      const length = kind === 'opaque' ? headers['content-length'] : undefined;
      if (typeof length === 'string') this.#head.push('content-length', length);
      this.#openStream();
    });
  }

  onData(chunk: Buffer): void {
    const framing = this.#framing;
    if (!framing) return;
    this.#guarded(() => {
      if (this.#isStream) this.#heardAt = performance.now();
      const frames = cut(framing, chunk, this.inspector.agent, this.inbound.config.limits.replyBytes);
      for (const frame of frames) this.#queue.push(frame);
      this.#pump();
      if (!this.#waiting) this.inbound.hold(framing.buffered, false);
    });
  }

  onEnd(trailers: ReplyHeaders | undefined): void {
    this.#guarded(() => {
      if (!this.#isStream) this.#heardAt = performance.now();
      this.#trailers ??= trailers;
      if (this.#status >= 500 && this.#framing?.kind === 'whole' && this.#framing.buffered === 0)
        throw new Error('it is empty');
      for (const frame of this.#framing?.end() ?? []) this.#queue.push(frame);
      this.#agentDone = true;
      this.#pump();
    });
  }

  onError(refusal: Refusal): void {
    this.interrupt(refusal);
  }

  tick(now: number): void {
    const { inbound, inspector } = this;
    const { timeouts } = inbound.config;
    if (this.#isStream && now - this.#askedAt >= SECOND) {
      this.#askedAt = now;
      const objection = inspector.objection(true);
      if (objection) return this.interrupt(objection);
    }
    // While the caller or the store holds things up, the agent is not being listened to.
    if (this.#waiting) return;
    const setting = this.#isStream ? 'streamSilence' : inspector.wait;
    if (now - this.#heardAt >= timeouts[setting]) {
      this.#forwarding?.abort(true);
      return this.interrupt(timedOut(inspector.agent, timeouts[setting], setting, inspector.wait === 'send'));
    }
    if (inbound.reply.began === 'events' && timeouts.keepAlive > 0 && now - this.#wroteAt >= timeouts.keepAlive) {
      this.#wroteAt = now;
      this.#await(inbound.reply.write(KEEP_ALIVE));
    }
  }

  interrupt(cause: unknown): void {
    this.#forwarding?.abort();
    this.#finish(cause);
  }

  #openStream(): void {
    this.#isStream = true;
    this.#heardAt = this.#wroteAt = this.#askedAt = performance.now();
    this.#head?.push('x-accel-buffering', 'no');
    this.#begin();
    this.inbound.reply.flush();
    if (this.inbound.reply.began !== 'opaque') this.metrics.streamOpened(this.inspector.agent);
  }

  #begin(): void {
    if (!this.#head || !this.#framing) return;
    this.inbound.reply.begin(this.#framing.kind, this.#status, this.#head);
    this.#head = undefined;
  }

  /** Runs without a promise for as long as nothing has to be waited for. */
  #pump(): void {
    while (this.#settle && !this.#waiting) {
      const objection = this.#isStream ? this.inspector.objection(false) : undefined;
      if (objection) throw objection;
      const frame = this.#queue[this.#queueAt++];
      if (!frame) {
        this.#queue.length = this.#queueAt = 0;
        if (this.#agentDone) this.#complete();
        return;
      }
      const instance = this.#forwarding?.instance ?? '';
      const changed =
        frame.payload === undefined ? undefined : this.inspector.inspect(frame.payload, this.#status, instance);
      this.#await(
        changed instanceof Promise
          ? changed.then((payload) => this.#deliver(frame, payload))
          : this.#deliver(frame, changed),
      );
    }
  }

  #deliver(frame: Frame, payload: Buffer | undefined): Promise<void> | undefined {
    if (!this.#settle) return undefined;
    const { reply, record, startedAt } = this.inbound;
    const bytes = (payload && this.#framing?.replace(frame, payload)) ?? frame.bytes;
    if (this.#framing?.kind === 'whole') return reply.send(this.#status, this.#head ?? [], bytes);

    this.#begin();
    this.#wroteAt = this.#heardAt;
    if (this.#isStream && frame.payload !== undefined) {
      if (record.events++ === 0) record.firstEventSeconds = (performance.now() - startedAt) / SECOND;
      this.metrics.event(this.inspector.agent);
    }
    return reply.write(bytes);
  }

  #await(pending: Promise<void> | undefined): void {
    if (!pending) return;
    this.#waiting = true;
    if (!this.#agentDone) this.#forwarding?.pause();
    const resume = (): void => {
      this.#waiting = false;
      if (!this.#agentDone) this.#heardAt = performance.now();
      this.#pump();
      if (this.#waiting || this.#agentDone) return;
      this.inbound.hold(this.#framing?.buffered ?? 0, false);
      this.#forwarding?.resume();
    };
    pending.then(
      () => this.#guarded(resume),
      (error: unknown) => this.#fail(error),
    );
  }

  #complete(): void {
    const { reply, record } = this.inbound;
    if (this.#status >= 400) record.outcome = 'agent_error';
    if (this.#framing?.kind === 'grpc') {
      const status = this.#trailers?.['grpc-status'];
      if (!this.#trailers || status === undefined) throw new Error('it ended without a gRPC status');
      if (status !== '0') record.outcome = 'agent_error';
      const trailers = replyTrailers(this.inspector.trailers?.(this.#trailers) ?? this.#trailers);
      this.#begin();
      reply.end(undefined, trailers);
    } else {
      reply.end();
    }
    if (!this.#isStream)
      record.overheadSeconds = (record.overheadSeconds ?? 0) + (performance.now() - this.#heardAt) / SECOND;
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
    this.interrupt(badReply(this.inspector.agent, this.#status, error));
  }

  #finish(cause: unknown): void {
    const settle = this.#settle;
    if (!settle) return;
    this.#settle = undefined;
    this.inbound.phase = undefined;
    if (this.sent) this.inbound.record.instance = this.#forwarding?.instance;
    if (this.#isStream && this.inbound.reply.began !== 'opaque') this.metrics.streamClosed(this.inspector.agent);
    settle(cause);
  }
}
