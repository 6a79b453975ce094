import type { Config } from '../config/config.ts';
import type { Period } from '../config/schema/values.ts';
import type { Caller } from '../core/caller.ts';
import { type Clock, SECOND } from '../core/clock.ts';
import type { Log } from '../core/log.ts';
import { asRefusal, type Refusal } from '../core/refusal.ts';
import type { MeterReading } from '../store/meters.ts';
import type { Store, StoreWrite } from '../store/store.ts';
import { type LedgerEntry, TokenLedger, totalOf } from './ledger.ts';
import { LimitResolver } from './limit-resolver.ts';
import type { Allowance, LimitKind, LimitSet } from './limits.ts';
import { remainingOf, usedOf } from './rate-headers.ts';
import { type AllowanceReading, budgetSpent, quotaExceeded, tooManyInFlight } from './refusals.ts';
import { type PendingReservation, type QuotaRequest, type QuotaState, Reservation } from './reservation.ts';
import { callHolder, TaskChecker } from './running-tasks.ts';
import { type TaskUsageEvent, TokenAccount, type TokenAccountOptions } from './token-account.ts';
import { type Dimension, UsageRecorder, type UsageRow } from './usage.ts';

export interface QuotaGauge {
  readonly limit: string;
  readonly kind: LimitKind;
  /** Empty for what is counted at once. */
  readonly period: Period | '';
  readonly subject: string;
  readonly used: number;
  readonly allowed: number;
}

export interface RemainingQuota extends QuotaGauge {
  readonly remaining: number;
  /** Until the whole allowance is back. */
  readonly resetSeconds?: number;
  /** Set for tokens, which are estimated where an agent reports none. */
  readonly mayIncludeEstimates?: true;
}

const MAX_GAUGES = 5000;
/** How many meters or leases go to the store at a time, when there may be thousands. */
const STEP = 100;
const NO_READINGS: readonly MeterReading[] = [];

/** Admits calls against the limits, and keeps the usage that bills rest on. Lives across reloads. */
export class Quotas {
  readonly #store: Store;
  readonly #log: Log;
  readonly #desk: QuotaState;
  readonly #tasks = new TaskChecker();
  readonly #flushTimer: NodeJS.Timeout;
  #renewTimer: NodeJS.Timeout | undefined;
  #configured: LimitResolver | undefined;

  constructor(store: Store, { clock, log }: { readonly clock: Clock; readonly log: Log }) {
    this.#store = store;
    this.#log = log;
    this.#desk = {
      clock,
      usage: new UsageRecorder(store, clock),
      inFlight: new Map(),
      leasing: new Set(),
      unsettled: new Set(),
    };
    // The store logs its own outages, and the next flush tries again.
    this.#flushTimer = setInterval(() => void this.#flush().catch(() => {}), SECOND).unref();
  }

  configure(config: Config, limits: LimitSet): void {
    const { lease } = config.timeouts;
    if (lease !== this.#configured?.config.timeouts.lease) {
      clearInterval(this.#renewTimer);
      this.#renewTimer = setInterval(() => void this.#renewLeases(lease), lease / 3).unref();
      void this.#renewLeases(lease);
    }
    this.#configured = new LimitResolver(config, limits);
    this.#desk.usage.setTimeZone(config.timeZone);
  }

  /** Charges every matching limit, or none and refuses. Synchronous unless Redis or an agent must be asked. */
  reserve(demand: QuotaRequest): Reservation | Promise<Reservation> {
    if (demand.message) this.#store.assertWritable();
    if (demand.taskId === undefined) return this.#admit(demand, undefined);
    return this.#ledger(demand.agent)
      .find(demand.taskId)
      .then((entry) => this.#admit(demand, entry));
  }

  /**
   * Charges what is new in a task that was seen outside any call that names it, such as in a list. Gives the refusal
   * if the task is past its budget, and never rejects.
   */
  async observeTask(agent: string, frame: TaskUsageEvent): Promise<Refusal | undefined> {
    const { taskId } = frame;
    if (taskId === undefined) return undefined;
    // The store logs its own outages, and the next sight of the task makes up for this one.
    const entry = await this.#ledger(agent)
      .find(taskId)
      .catch(() => undefined);
    const account = entry && this.#account(agent, false, taskId, entry, undefined);
    await account?.observe([], frame);
    return account?.overBudget;
  }

  /** What a caller has left. An allowance that all callers of an agent share is shown only for `agents`. */
  async remaining(caller: Caller, agents: readonly string[] = []): Promise<RemainingQuota[]> {
    const allowances = this.#plans.limits.forCaller(caller.id, agents).filter(({ meter }) => !meter.shadow);
    return (await this.#read(allowances)).map(({ allowance, reading }) => ({
      ...gaugeOf({ allowance, reading }),
      remaining: remainingOf(allowance, reading),
      ...(allowance.period && { resetSeconds: Math.ceil(reading.resetMs / SECOND) }),
      ...(allowance.kind === 'tokens' && { mayIncludeEstimates: true }),
    }));
  }

  async gauges(): Promise<readonly QuotaGauge[]> {
    const allowances: Allowance[] = [];
    for (const allowance of this.#plans.limits.all()) if (allowances.push(allowance) === MAX_GAUGES) break;
    return (await this.#read(allowances)).map(gaugeOf);
  }

  /** The usage of a month such as `2027-01`, or of the current one, summed over what is not in `by`. */
  usage(month: string | undefined, by: readonly Dimension[]): Promise<UsageRow[]> {
    return this.#desk.usage.report(month, by);
  }

  async close(): Promise<void> {
    clearInterval(this.#flushTimer);
    clearInterval(this.#renewTimer);
    await this.#flush().catch((error: unknown) => {
      this.#log.error({ problem: asRefusal(error).options.detail }, 'recent usage could not be stored');
      for (const batch of this.#desk.usage.unsaved()) this.#log.error(batch, 'usage that the store did not confirm');
    });
  }

  get #plans(): LimitResolver {
    if (!this.#configured) throw new Error('quotas were used before they were configured');
    return this.#configured;
  }

  #ledger(agent: string): TokenLedger {
    return new TokenLedger(this.#store, this.#desk.usage, this.#plans, agent);
  }

  #account(
    agent: string,
    stream: boolean,
    taskId: string | undefined,
    entry: LedgerEntry | undefined,
    send: TokenAccountOptions['send'],
  ): TokenAccount {
    const { taskTokens: budget, usagePath } = this.#plans.config.agents[agent] ?? {};
    return new TokenAccount(this.#ledger(agent), this.#desk, { agent, budget, usagePath, stream, taskId, entry, send });
  }

  #admit(demand: QuotaRequest, entry: LedgerEntry | undefined): Reservation | Promise<Reservation> {
    const { id, caller, agent, skill, message, stream, taskId } = demand;
    const plans = this.#plans;
    if (message && entry) {
      const budget = plans.config.agents[agent]?.taskTokens ?? Infinity;
      if (totalOf(entry) >= budget) throw budgetSpent(agent, entry, budget);
    }
    const plan = plans.get(caller.id, agent, skill);
    const send = message ? { send: id, caller: caller.id, skill } : undefined;
    const tokens = (send ?? entry) && this.#account(agent, stream, taskId, entry, send);
    const inFlight = this.#enter(caller.id, plans.config.limits.inFlight);
    const admission = { demand, plans, plan, checklist: plan.applicableTo(demand), inFlight, tokens };
    try {
      const ticket = this.#charge(admission, true);
      if (ticket instanceof Reservation) return ticket;
      return ticket.catch((error: unknown) => {
        inFlight.count--;
        throw error;
      });
    } catch (error) {
      inFlight.count--;
      throw error;
    }
  }

  async #flush(): Promise<void> {
    const accounts = [...this.#desk.unsettled];
    for (let at = 0; at < accounts.length; at += STEP) {
      // During an outage, this spares each account a failure of its own.
      this.#store.assertWritable();
      await Promise.all(accounts.slice(at, at + STEP).map((account) => account.settle()));
    }
    await this.#desk.usage.flush();
  }

  #enter(callerId: string, allowed: number): { count: number } {
    let calls = this.#desk.inFlight.get(callerId);
    if (!calls) {
      calls = { count: 0 };
      this.#desk.inFlight.set(callerId, calls);
    }
    if (calls.count >= allowed) throw tooManyInFlight(callerId, allowed);
    calls.count++;
    return calls;
  }

  #charge(admission: PendingReservation, mayAskAgents: boolean): Reservation | Promise<Reservation> {
    const { meters } = admission.checklist;
    if (meters.length === 0) return new Reservation(this.#desk, admission, NO_READINGS);
    const readings = this.#store.admit(meters, callHolder(admission.demand.id));
    return readings.then((found) => this.#decide(admission, found, mayAskAgents));
  }

  #decide(
    admission: PendingReservation,
    readings: readonly MeterReading[],
    mayAskAgents: boolean,
  ): Reservation | Promise<Reservation> {
    if (readings.every(({ fits }) => fits)) return new Reservation(this.#desk, admission, readings);
    const { demand, checklist } = admission;
    const spent = pair(checklist.allowances, readings).filter(
      ({ allowance, reading }) => !reading.fits && !allowance.meter.shadow,
    );
    if (spent.length === 0) return new Reservation(this.#desk, admission, readings);
    const refusal = quotaExceeded(spent, demand.agent, checklist.headers.write(readings));
    if (!mayAskAgents || spent.some(({ allowance }) => allowance.kind !== 'runningTasks')) throw refusal;
    return this.#freeEndedTasks(admission, spent).then((freed) => {
      if (!freed) throw refusal;
      return this.#charge(admission, false);
    });
  }

  async #freeEndedTasks({ demand, plan }: PendingReservation, spent: readonly AllowanceReading[]): Promise<boolean> {
    const holders = spent.flatMap(({ reading }) => reading.holders ?? []);
    const ended = await this.#tasks.findEnded(holders, demand.hasEnded);
    await this.#store.apply(
      ended.flatMap((holder) => plan.runningTaskKeys.map((key): StoreWrite => ({ kind: 'free', key, holder }))),
    );
    return ended.length > 0;
  }

  async #renewLeases(ttlMs: number): Promise<void> {
    let changes: StoreWrite[] = [];
    for (const ticket of this.#desk.leasing) {
      ticket.renew(changes, ttlMs);
      if (changes.length < STEP) continue;
      await this.#store.apply(changes);
      changes = [];
    }
    await this.#store.apply(changes);
  }

  async #read(allowances: readonly Allowance[]): Promise<AllowanceReading[]> {
    const readings: MeterReading[] = [];
    for (let at = 0; at < allowances.length; at += STEP) {
      readings.push(...(await this.#store.read(allowances.slice(at, at + STEP).map(({ meter }) => meter))));
    }
    return pair(allowances, readings);
  }
}

function pair(allowances: readonly Allowance[], readings: readonly MeterReading[]): AllowanceReading[] {
  return allowances.flatMap((allowance, at) => (readings[at] ? [{ allowance, reading: readings[at] }] : []));
}

function gaugeOf({ allowance: { limit, kind, period, subject, meter }, reading }: AllowanceReading): QuotaGauge {
  return { limit: limit.name, kind, period: period ?? '', subject, used: usedOf(reading), allowed: meter.limit };
}
