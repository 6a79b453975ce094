import { isTerminal, type TaskState } from '../a2a/call.ts';
import type { Caller } from '../core/caller.ts';
import type { Clock } from '../core/clock.ts';
import type { MeterReading } from '../store/meters.ts';
import type { StoreWrite } from '../store/store.ts';
import type { LimitResolver } from './limit-resolver.ts';
import type { ApplicableLimits, CallKind, ResolvedLimits } from './resolved-limits.ts';
import { callHolder, type HasEnded, taskHolder } from './running-tasks.ts';
import type { Backlog, TokenAccount } from './token-account.ts';
import type { UsageRecorder } from './usage.ts';

/** A call that has been authorized, and asks for its share. */
export interface QuotaRequest extends CallKind {
  /** Unique among the calls of all replicas, and never the caller's choice. */
  readonly id: string;
  readonly caller: Caller;
  readonly agent: string;
  /** Nothing for a call made with every skill. */
  readonly skill: string | undefined;
  /** The existing task that the call names. */
  readonly taskId: string | undefined;
  /** Asks an agent, within a deadline, whether a task is over. A limit may span agents, so it need not be `agent`. */
  readonly hasEnded: HasEnded;
}

export interface ObservedTask {
  readonly id: string;
  readonly state: TaskState | undefined;
  /** A caller's id. */
  readonly owner: string;
  readonly skill: string | undefined;
}

/** What all tickets of one replica share. */
export interface QuotaState extends Backlog {
  readonly clock: Clock;
  readonly usage: UsageRecorder;
  /** Calls in flight, by caller. */
  readonly inFlight: Map<string, { count: number }>;
  /** Tickets whose leases must be renewed. */
  readonly leasing: Set<Reservation>;
}

export interface PendingReservation {
  readonly demand: QuotaRequest;
  readonly plans: LimitResolver;
  readonly plan: ResolvedLimits;
  readonly checklist: ApplicableLimits;
  readonly inFlight: { count: number };
  readonly tokens: TokenAccount | undefined;
}

const NONE: readonly string[] = [];

/** One admitted call. Its methods only push onto `changes`, for the caller to apply along with its own. */
export class Reservation {
  /** `RateLimit` and `RateLimit-Policy`: names and values, flat. */
  readonly headers: readonly string[];
  /** Shadow limits that would have refused. */
  readonly shadowed: readonly string[] = NONE;
  /** Present if the reply may show tokens that have not been charged. */
  readonly tokens: TokenAccount | undefined;
  readonly #desk: QuotaState;
  readonly #admission: PendingReservation;
  readonly #readings: readonly MeterReading[];
  readonly #admittedAt: number;
  #streamKeys = NONE;
  /** Places kept for the task that this call starts, until that task has an id. */
  #reservedKeys = NONE;
  #running: { readonly id: string; readonly renewAt: number } | undefined;
  #closed = false;

  /** `readings` follow the checklist. */
  constructor(desk: QuotaState, admission: PendingReservation, readings: readonly MeterReading[]) {
    const { allowances, headers } = admission.checklist;
    this.#desk = desk;
    this.#admission = admission;
    this.#readings = readings;
    this.#admittedAt = desk.clock();
    this.tokens = admission.tokens;
    this.headers = headers.write(readings);
    let at = 0;
    for (const { kind, limit, meter } of allowances) {
      if (!readings[at++]?.fits) this.shadowed = [...new Set(this.shadowed).add(limit.name)];
      else if (kind === 'streams') this.#streamKeys = [...this.#streamKeys, meter.key];
      else if (kind === 'runningTasks') this.#reservedKeys = [...this.#reservedKeys, meter.key];
    }
    if (this.#streamKeys.length + this.#reservedKeys.length > 0) desk.leasing.add(this);
  }

  /** For any reply or event that shows a task: takes over, renews or frees its place among the running tasks. */
  observeTask(changes: StoreWrite[], task: ObservedTask): void {
    const { plans, demand } = this.#admission;
    const isNew = this.#reservedKeys.length > 0;
    this.#free(changes, this.#reservedKeys);
    this.#reservedKeys = NONE;
    const keys = plans.get(task.owner, demand.agent, task.skill).runningTaskKeys;
    if (keys.length === 0) return;

    const holder = taskHolder(demand.agent, task.id);
    if (isTerminal(task.state)) {
      this.#running = undefined;
      if (!isNew) for (const key of keys) changes.push({ kind: 'free', key, holder });
      return;
    }
    const now = this.#desk.clock();
    const known = this.#running?.id === task.id ? this.#running : undefined;
    // An artifact names its task but not its state, and must not bring back one that has ended.
    if (known ? now < known.renewAt : task.state === undefined && !isNew) return;
    const ttlMs = plans.config.timeouts.taskUnseen;
    this.#running = { id: task.id, renewAt: now + ttlMs / 60 };
    for (const key of keys) changes.push({ kind: 'hold', key, holder, ttlMs, durable: true });
  }

  /** Frees what the call held. If it never reached the agent, it costs nothing. Does nothing the second time. */
  release(changes: StoreWrite[], reachedAgent: boolean): void {
    if (this.#closed) return;
    this.#closed = true;
    const { plan, demand, inFlight } = this.#admission;
    inFlight.count--;
    this.#desk.leasing.delete(this);
    this.#free(changes, this.#streamKeys);
    this.#free(changes, this.#reservedKeys);
    if (reachedAgent) this.#desk.usage.count(plan.tally, demand.message);
    else this.#refund(changes);
  }

  /** Keeps the call's leases from lapsing while this replica lives. */
  renew(changes: StoreWrite[], ttlMs: number): void {
    const holder = callHolder(this.#admission.demand.id);
    for (const key of [...this.#streamKeys, ...this.#reservedKeys]) {
      changes.push({ kind: 'hold', key, holder, ttlMs, durable: false });
    }
  }

  #free(changes: StoreWrite[], keys: readonly string[]): void {
    for (const key of keys) changes.push({ kind: 'free', key, holder: callHolder(this.#admission.demand.id) });
  }

  #refund(changes: StoreWrite[]): void {
    const age = this.#desk.clock() - this.#admittedAt;
    this.#admission.checklist.meters.forEach((meter, at) => {
      const reading = this.#readings[at];
      // Once the count that was charged has been reset, a refund would come out of other calls' charges.
      if (meter.kind === 'leases' || meter.cost === 0 || !reading?.fits || age >= reading.resetMs) return;
      changes.push({ kind: 'charge', meter, amount: -meter.cost });
    });
  }
}
