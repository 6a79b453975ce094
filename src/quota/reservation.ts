import { isTerminal, type TaskState } from '../a2a/call.ts';
import type { MeterReading } from '../store/meters.ts';
import type { StoreWrite } from '../store/store.ts';
import type { LimitSet } from './limits.ts';
import type { ApplicableLimits, CallKind } from './resolved-limits.ts';
import { callHolder, type HasEnded, taskHolder } from './running-tasks.ts';
import type { QuotaState } from './state.ts';
import type { SentMessage, TokenAccount } from './token-account.ts';

/** An authorized call, as the limits see it. */
export interface QuotaRequest extends CallKind {
  /** The request id: unique across replicas, and never chosen by the caller. */
  readonly id: string;
  readonly caller: string;
  readonly agent: string;
  /** `undefined` if the call is not restricted to one skill. */
  readonly skill: string | undefined;
  /** The existing task that the call names. */
  readonly taskId: string | undefined;
  readonly message: SentMessage | undefined;
  /** A limit may span agents, so this can be asked about a task of any agent. */
  readonly hasEnded: HasEnded;
}

export interface ObservedTask {
  readonly id: string;
  readonly state: TaskState | undefined;
  /** A caller's id. */
  readonly owner: string;
  readonly skill: string | undefined;
}

/** What the store charged for a call. `readings` are in the order of `applicable.meters`. */
export interface Charge {
  readonly applicable: ApplicableLimits;
  readonly readings: readonly MeterReading[];
}

/** A running task's lease is renewed at most this many times in `timeouts.taskUnseen`. */
const TASK_RENEWALS = 60;

/** What one admitted call holds against its limits, until it is released. */
export class Reservation {
  /** `RateLimit` and `RateLimit-Policy`, as a flat list of names and values. */
  readonly headers: readonly string[];
  /** Shadow limits that would have refused the call. */
  readonly shadowed: string[] = [];
  readonly #admittedAt: number;
  readonly #streamKeys: string[] = [];
  /** Leases taken for the task that this call starts. They move to the task once it has an id. */
  #newTaskKeys: string[] = [];
  #running: { readonly id: string; readonly renewAt: number } | undefined;
  #isReleased = false;
  readonly #renewal: NodeJS.Timeout | undefined;

  constructor(
    private readonly state: QuotaState,
    private readonly limits: LimitSet,
    private readonly request: QuotaRequest,
    private readonly charge: Charge,
    /** Present if the reply may show tokens that have not been charged. */
    readonly tokens: TokenAccount | undefined,
  ) {
    const { applicable, readings } = charge;
    this.#admittedAt = state.clock();
    this.headers = applicable.headers.write(readings);
    for (const [at, { kind, limit, meter }] of applicable.allowances.entries()) {
      if (!readings[at]?.fits) this.shadowed = [...new Set(this.shadowed).add(limit.name)];
      else if (kind === 'streams') this.#streamKeys.push(meter.key);
      else if (kind === 'runningTasks') this.#newTaskKeys.push(meter.key);
    }
    if (this.#streamKeys.length + this.#newTaskKeys.length === 0) return;
    const ttlMs = limits.config.timeouts.lease;
    this.#renewal = setInterval(() => void this.#renew(ttlMs), ttlMs / 3).unref();
  }

  /** For a reply or event that shows a task. Returns the writes that take, renew or free its `runningTasks` leases. */
  observeTask(task: ObservedTask): StoreWrite[] {
    const { agent } = this.request;
    const isNew = this.#newTaskKeys.length > 0;
    const writes = this.#free(this.#newTaskKeys);
    this.#newTaskKeys = [];
    const keys = this.limits.resolve(task.owner, agent, task.skill).runningTaskKeys;
    if (keys.length === 0) return writes;

    const holder = taskHolder(agent, task.id);
    if (isTerminal(task.state)) {
      this.#running = undefined;
      return isNew ? writes : this.#free(keys, holder);
    }
    const now = this.state.clock();
    const known = this.#running?.id === task.id ? this.#running : undefined;
    // An artifact event has no state, and must not make a task that has ended count as running again.
    if (known ? now < known.renewAt : task.state === undefined && !isNew) return writes;
    const ttlMs = this.limits.config.timeouts.taskUnseen;
    this.#running = { id: task.id, renewAt: now + ttlMs / TASK_RENEWALS };
    return [...writes, ...keys.map((key): StoreWrite => ({ kind: 'hold', key, holder, ttlMs, durable: true }))];
  }

  /** Frees what the call held, and refunds it if it never reached the agent. Does nothing the second time. */
  async release(reachedAgent: boolean): Promise<void> {
    if (this.#isReleased) return;
    this.#isReleased = true;
    const { state, request } = this;
    const { caller, agent, skill, isSend } = request;
    clearInterval(this.#renewal);
    if (reachedAgent) state.usage.count(this.limits.resolve(caller, agent, skill).usage, isSend);
    const writes = [...this.#free(this.#leaseKeys), ...(reachedAgent ? [] : this.#refund())];
    if (writes.length > 0) await state.store.apply(writes);
  }

  get #leaseKeys(): string[] {
    return [...this.#streamKeys, ...this.#newTaskKeys];
  }

  /** The leases of a replica that has died are not renewed, and so they expire. */
  #renew(ttlMs: number): Promise<void> {
    const holder = callHolder(this.request.id);
    return this.state.store.apply(this.#leaseKeys.map((key) => ({ kind: 'hold', key, holder, ttlMs, durable: false })));
  }

  #free(keys: readonly string[], holder = callHolder(this.request.id)): StoreWrite[] {
    return keys.map((key) => ({ kind: 'free', key, holder }));
  }

  #refund(): StoreWrite[] {
    const age = this.state.clock() - this.#admittedAt;
    const { meters, allowances } = this.charge.applicable;
    // Webhooks and file names are stored before the call is sent, so the record meters keep their charge.
    const hasStored = this.request.records > Number(this.request.startsTask);
    return (hasStored ? meters.slice(0, allowances.length) : meters).flatMap((meter, at) => {
      const reading = this.charge.readings[at];
      // If the count has been reset since the charge, a refund would cancel the charge of another call.
      if (meter.kind === 'leases' || meter.cost === 0 || !reading?.fits || age >= reading.resetMs) return [];
      return { kind: 'charge', meter, amount: -meter.cost };
    });
  }
}
