import type { Period } from '../config/schema/values.ts';
import { SECOND } from '../core/clock.ts';
import type { Refusal } from '../core/refusal.ts';
import type { MeterReading } from '../store/meters.ts';
import type { StoreWrite } from '../store/store.ts';
import { TokenLedger, totalOf } from './ledger.ts';
import { allowancesOn, type LimitQuery, type LimitReport, reportReadings } from './limit-report.ts';
import type { Allowance, LimitKind, LimitSet } from './limits.ts';
import { remainingOf, usedOf } from './rate-headers.ts';
import { checkRecords } from './records.ts';
import { type AllowanceReading, budgetSpent, quotaExceeded } from './refusals.ts';
import { type Charge, type QuotaRequest, Reservation } from './reservation.ts';
import { callHolder } from './running-tasks.ts';
import { type QuotaState, STORE_BATCH } from './state.ts';
import { type TaskUsageEvent, TokenAccount } from './token-account.ts';
import type { Dimension, UsageRow } from './usage.ts';

export interface QuotaGauge {
  readonly limit: string;
  readonly kind: LimitKind;
  /** Empty for `streams` and `runningTasks`. */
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

/** Enforces the limits of one config. The counts are in `state`, so they carry over a reload. */
export class Quotas {
  constructor(
    private readonly limits: LimitSet,
    private readonly state: QuotaState,
  ) {}

  /** Charges every limit that applies, or charges none and throws a refusal. */
  async reserve(request: QuotaRequest): Promise<Reservation> {
    const { state, limits } = this;
    const { id, caller, agent, skill, isSend, isStream, taskId, message } = request;
    if (isSend) state.store.assertWritable();
    const ledger = new TokenLedger(state, limits, agent);
    const entry = taskId === undefined ? undefined : await ledger.find(taskId);
    if (isSend && entry && totalOf(entry) >= (ledger.budget ?? Infinity)) throw budgetSpent(ledger, entry);
    const send = isSend ? { send: id, caller, skill } : undefined;
    const tokens = (send ?? entry) && new TokenAccount(ledger, { isStream, taskId, entry, send, message });

    return new Reservation(state, limits, request, await this.#charge(request, true), tokens);
  }

  /**
   * Charges the new tokens of a task that appears outside a call about it: in a list or a push notification. Returns
   * the refusal if the task is over its budget. Never rejects.
   */
  async observeTask(agent: string, event: TaskUsageEvent): Promise<Refusal | undefined> {
    const { taskId } = event;
    if (taskId === undefined) return undefined;
    const ledger = new TokenLedger(this.state, this.limits, agent);
    // The store logs its own outages, and the tokens are charged when the task next appears.
    const entry = await ledger.find(taskId).catch(() => undefined);
    const account = entry && new TokenAccount(ledger, { isStream: false, taskId, entry });
    await account?.observe(event).pendingWrite;
    return account?.overBudget;
  }

  /** What a caller has left. An allowance that all callers of an agent share is shown only for `agents`. */
  async remaining(caller: string, agents: readonly string[] = []): Promise<RemainingQuota[]> {
    const allowances = this.limits.forCaller(caller, agents).filter(({ meter }) => !meter.shadow);
    return (await this.#read(allowances)).map(({ allowance, reading }) => ({
      ...gaugeOf({ allowance, reading }),
      remaining: remainingOf(allowance, reading),
      ...(allowance.period && { resetSeconds: Math.ceil(reading.resetMs / SECOND) }),
      ...(allowance.kind === 'tokens' && { mayIncludeEstimates: true }),
    }));
  }

  /** The limits on a call, and whether they would refuse it now. It charges none. */
  async preview(query: LimitQuery): Promise<LimitReport> {
    const { caller, agent, skill, action } = query;
    const report = reportReadings(await this.#read(allowancesOn(this.limits, query)), agent);
    if (report.refusedNow || action !== 'send') return report;
    const { recordMeters } = this.limits.resolve(caller, agent, skill);
    const refusal = checkRecords(caller, recordMeters, await this.state.store.read(recordMeters));
    return refusal ? { ...report, refusedNow: { message: refusal.message, fix: refusal.options.fix } } : report;
  }

  async gauges(): Promise<readonly QuotaGauge[]> {
    const allowances: Allowance[] = [];
    for (const allowance of this.limits.all()) if (allowances.push(allowance) === MAX_GAUGES) break;
    return (await this.#read(allowances)).map(gaugeOf);
  }

  /** The usage of a month such as `2027-01`, or of the current month, with one row for each combination of `by`. */
  usage(month: string | undefined, by: readonly Dimension[]): Promise<UsageRow[]> {
    const current = this.limits.calendars.month.windowAt(this.state.clock()).name;
    return this.state.usage.report(month ?? current, current, by);
  }

  /** If only `runningTasks` is full, it asks the agents whether some of those tasks have ended, and tries once more. */
  async #charge(request: QuotaRequest, mayAskAgents: boolean): Promise<Charge> {
    const { store, taskChecker } = this.state;
    const resolved = this.limits.resolve(request.caller, request.agent, request.skill);
    const applicable = resolved.applicableTo(request);
    const { allowances, meters, headers } = applicable;
    const readings = meters.length > 0 ? await store.admit(meters, callHolder(request.id)) : [];
    if (readings.every(({ fits }, at) => fits || meters[at]?.shadow)) {
      // Admission has counted one record.
      const amount = request.records - 1;
      if (amount > 0) await store.apply(resolved.recordMeters.map((meter) => ({ kind: 'charge', meter, amount })));
      return { applicable, readings };
    }
    const noRecords = checkRecords(request.caller, resolved.recordMeters, readings.slice(allowances.length));
    if (noRecords) throw noRecords;

    const spent = pair(allowances, readings).filter(
      ({ allowance, reading }) => !reading.fits && !allowance.meter.shadow,
    );
    const mayHaveEnded = mayAskAgents && spent.every(({ allowance }) => allowance.kind === 'runningTasks');
    const holders = mayHaveEnded ? spent.flatMap(({ reading }) => reading.holders ?? []) : [];
    const ended = await taskChecker.findEnded(holders, request.hasEnded);
    if (ended.length === 0) throw quotaExceeded(spent, request.agent, headers.write(readings));
    await store.apply(
      ended.flatMap((holder) => resolved.runningTaskKeys.map((key): StoreWrite => ({ kind: 'free', key, holder }))),
    );
    return this.#charge(request, false);
  }

  async #read(allowances: readonly Allowance[]): Promise<AllowanceReading[]> {
    const readings: MeterReading[] = [];
    for (let at = 0; at < allowances.length; at += STORE_BATCH) {
      readings.push(...(await this.state.store.read(allowances.slice(at, at + STORE_BATCH).map(({ meter }) => meter))));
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
