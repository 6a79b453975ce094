import { randomFillSync } from 'node:crypto';
import { SECOND } from '../core/clock.ts';
import { asRefusal, REASONS, type Refusal } from '../core/refusal.ts';
import { CallRecord } from '../telemetry/record.ts';
import { Capacity } from './capacity/capacity.ts';
import { EvictionQueue } from './capacity/eviction-queue.ts';
import { Holdings } from './capacity/holdings.ts';
import type { Party } from './capacity/party.ts';
import { TurnQueue } from './capacity/turn-queue.ts';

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
/** How many requests may be open without having been admitted. */
const MAX_BACKLOG = 2048;
/** Requests that are not admitted may arrive faster than they get turns, so they do not join a queue this long. */
const MAX_TURNS_WAITING = 512;

/** Every request in flight, and what they share. One timer checks all their deadlines. */
export class InFlightRequests {
  readonly open = new Set<InFlightRequest>();
  readonly capacity = new Capacity();
  readonly turns = new TurnQueue();
  /** The requests that are not admitted: they wait for authentication, or get a refusal or one of the gateway's pages. */
  readonly backlog = new EvictionQueue<{ evict(): void }>();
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

  addToBacklog(request: { evict(): void }, { caller }: Party): void {
    this.backlog.add(request, caller);
    if (this.backlog.size > MAX_BACKLOG) this.backlog.evict()?.evict();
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
  readonly holdings: Holdings;
  readonly startedAt = performance.now();
  /** Whether the agent may have received any of it. */
  reachedAgent = false;
  #pending: PendingIo | undefined;
  #abortReason: AbortReason | undefined;
  #periodicCheck: (() => Promise<void>) | undefined;
  #checkAt = Number.POSITIVE_INFINITY;

  constructor(
    protected readonly all: InFlightRequests,
    time: number,
    party: Party,
  ) {
    this.holdings = new Holdings(all.capacity, party);
    this.record = new CallRecord(newRequestId(), time);
    all.open.add(this);
    all.unrecorded++;
  }

  /** Directs ticks and aborts to `io`. Throws if the request was aborted while it was not waiting for anything. */
  waitFor(io: PendingIo): void {
    this.throwIfAborted();
    this.#pending = io;
  }

  /** Long work calls this after every few milliseconds, to let other calls run. Rejects if the request was aborted. */
  async yieldTurn(): Promise<void> {
    await this.all.turns.wait(this.holdings.party);
    this.throwIfAborted();
  }

  /** Call it before a piece of work. If it returns a promise, the gateway is busy and the work must wait for that. */
  waitIfBusy(): Promise<void> | undefined {
    const { turns } = this.all;
    const { party, isAdmitted } = this.holdings;
    return isAdmitted || turns.lengthOf(party) < MAX_TURNS_WAITING ? turns.waitIfBusy(party) : undefined;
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
    this.holdings.finish();
    this.record.seconds = (performance.now() - this.startedAt) / SECOND;
    return this.record;
  }

  /** Frees its memory, and stops checking its deadlines. */
  close(): void {
    this.all.open.delete(this);
    this.holdings.close();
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
