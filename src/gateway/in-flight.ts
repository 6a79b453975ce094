import { randomFillSync } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import type { Limits } from '../config/schema/limits.ts';
import { SECOND } from '../core/clock.ts';
import { asRefusal, REASONS, Refusal } from '../core/refusal.ts';
import { CallRecord } from '../telemetry/record.ts';

/** Thrown to unwind a request whose caller has disconnected. */
export const ABANDONED = Symbol('abandoned');
export type AbortReason = Refusal | typeof ABANDONED;

/** What a request is waiting for: its body, an agent's reply, or the end of a tunnel. */
export interface PendingIo {
  /** Checks deadlines. `now` is on the monotonic clock. */
  tick?(now: number): void;
  abort(reason: AbortReason): void;
}

const TICK_MS = 50;
const SMALL_BYTES = 64 * 1024;
/** How full the memory may be. Large requests are refused first and then large replies, so small calls continue. */
const MAX_FILL = {
  request: { small: 1, large: 0.75 },
  reply: { small: Number.POSITIVE_INFINITY, large: 0.9 },
};

/** Every request in flight, and the memory that they use. One timer checks all their deadlines. */
export class InFlightRequests {
  readonly open = new Set<InFlightRequest>();
  bufferedBytes = 0;
  /** Requests that have no audit line yet. One may still be cleaning up after its response has closed. */
  unrecorded = 0;
  /** Set at shutdown, so that callers are told not to reuse their connections. */
  draining = false;
  readonly #timer = setInterval(() => {
    const now = performance.now();
    for (const request of this.open) request.tick(now);
  }, TICK_MS).unref();

  get count(): number {
    return this.open.size;
  }

  abortAll(refusal: Refusal): void {
    for (const request of this.open) request.abort(refusal);
  }

  close(): void {
    clearInterval(this.#timer);
  }
}

/** A caller's request or one of the gateway's own: its audit record, its memory, its deadlines and its cancellation. */
export class InFlightRequest {
  readonly record: CallRecord;
  readonly startedAt = performance.now();
  /** Whether the agent may have received any of it. */
  reachedAgent = false;
  #pending: PendingIo | undefined;
  #abortReason: AbortReason | undefined;
  #buffered = 0;
  #retained = 0;
  #periodicCheck: (() => Promise<void>) | undefined;
  #checkAt = Number.POSITIVE_INFINITY;

  constructor(
    protected readonly all: InFlightRequests,
    time: number,
  ) {
    this.record = new CallRecord(newRequestId(), time);
    all.open.add(this);
    all.unrecorded++;
  }

  /** Sets the size of the body or frame that is now in memory. Throws a refusal if there is no room for it. */
  buffer(bytes: number, direction: keyof typeof MAX_FILL, limits: Limits): void {
    if (!this.all.open.has(this)) return;
    const more = bytes - this.#buffered;
    const fill = MAX_FILL[direction][bytes + this.#retained <= SMALL_BYTES ? 'small' : 'large'];
    if (more > 0 && this.all.bufferedBytes + more > limits.bufferedBytes * fill) throw memoryFull(direction);
    this.all.bufferedBytes += more;
    this.#buffered = bytes;
  }

  /** Keeps this much of what is buffered counted until the request closes. */
  retain(bytes: number): void {
    const kept = Math.min(bytes, this.#buffered);
    this.#buffered -= kept;
    this.#retained += kept;
  }

  /** Directs ticks and aborts to `io`. Throws if the request was aborted while it was not waiting for anything. */
  waitFor(io: PendingIo): void {
    this.throwIfAborted();
    this.#pending = io;
  }

  /** Long work calls this after every few milliseconds, to let other calls run. Rejects if the request was aborted. */
  async yieldTurn(): Promise<void> {
    await setImmediate();
    this.throwIfAborted();
  }

  throwIfAborted(): void {
    if (this.#abortReason) throw this.#abortReason;
  }

  doneWaiting(): void {
    this.#pending = undefined;
  }

  /** Runs `check` about once a second from now on, and aborts the request if it rejects. */
  checkEverySecond(check: () => Promise<void>): void {
    this.#periodicCheck = check;
    this.#checkAt = performance.now() + SECOND;
  }

  tick(now: number): void {
    this.#pending?.tick?.(now);
    if (now < this.#checkAt) return;
    this.#checkAt = now + SECOND;
    this.#periodicCheck?.().catch((error: unknown) => this.abort(asRefusal(error)));
  }

  abort(reason: AbortReason): void {
    this.#abortReason ??= reason;
    this.#pending?.abort(reason);
  }

  /** Notes the error that ended the request. Returns it as a refusal, unless the caller has disconnected. */
  fail(error: unknown): Refusal | undefined {
    const refusal = error === ABANDONED ? undefined : asRefusal(error);
    const isFault = refusal && REASONS[refusal.reason].http >= 500 && refusal.reason !== 'loop';
    this.record.outcome = !refusal ? 'abandoned' : isFault ? 'failed' : 'refused';
    this.record.refusal = refusal ?? this.record.refusal;
    return refusal;
  }

  /** Completes the audit record. */
  finish(): CallRecord {
    this.all.unrecorded--;
    this.record.seconds = (performance.now() - this.startedAt) / SECOND;
    return this.record;
  }

  /** Frees its memory, and stops checking its deadlines. */
  close(): void {
    if (this.all.open.delete(this)) this.all.bufferedBytes -= this.#buffered + this.#retained;
  }
}

const ID_BYTES = 16;
const idPool = Buffer.alloc(256 * ID_BYTES);
let idOffset = 0;

/** 128 random bits in hex. They are drawn in bulk, because each call to the generator has a high fixed cost. */
function newRequestId(): string {
  if (idOffset % idPool.length === 0) randomFillSync(idPool, (idOffset = 0));
  return idPool.toString('hex', idOffset, (idOffset += ID_BYTES));
}

function memoryFull(direction: keyof typeof MAX_FILL): Refusal {
  const outcome =
    direction === 'request' ? 'retry in 1s' : 'the agent has acted on the call, but its reply was dropped';
  return new Refusal('overloaded', `the gateway is holding too much data (limits.bufferedBytes); ${outcome}`, {
    by: 'limits.bufferedBytes',
    retryAfterSeconds: 1,
  });
}
