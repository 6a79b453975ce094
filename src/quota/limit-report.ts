import type { Action } from '../a2a/operations.ts';
import type { Period } from '../config/schema/values.ts';
import type { Allowance, LimitKind, LimitSet } from './limits.ts';
import { remainingOf } from './rate-headers.ts';
import { type AllowanceReading, quotaExceeded } from './refusals.ts';

/** A call that is asked about, and not made. */
export interface LimitQuery {
  readonly caller: string;
  readonly agent: string;
  readonly action: Action;
  readonly skill: string | undefined;
}

export interface ReportedLimit {
  readonly limit: string;
  readonly kind: LimitKind;
  readonly period: Period | undefined;
  readonly per: string;
  readonly subject: string;
  readonly allowed: number;
  readonly shadow: boolean;
  /** Only a running gateway knows it. */
  readonly remaining?: number;
}

export interface LimitReport {
  readonly limits: readonly ReportedLimit[];
  /** The refusal that the call would get now. */
  readonly refusedNow?: { readonly message: string; readonly fix: string | undefined };
}

/** Which calls each kind of limit refuses. The kinds that refuse the most come first. */
const REFUSED_CALLS: readonly (readonly [kinds: readonly LimitKind[], note: string])[] = [
  [['requests', 'messages', 'tokens'], ''],
  [['runningTasks'], ' (new tasks only, unless the agent says that one has ended)'],
  [['streams'], ' (streams only)'],
];

/** A send is taken to start a task, and a send or a read may be a stream. */
export function allowancesOn(limits: LimitSet, { caller, agent, action, skill }: LimitQuery): readonly Allowance[] {
  const isSend = action === 'send';
  const call = { isSend, startsTask: isSend, isStream: isSend || action === 'read' };
  return limits.resolve(caller, agent, skill).applicableTo({ ...call, records: 0 }).allowances;
}

export function reportAllowance({ limit, kind, period, subject, meter }: Allowance): ReportedLimit {
  return { limit: limit.name, kind, period, per: limit.per, subject, allowed: meter.limit, shadow: meter.shadow };
}

export function reportReadings(readings: readonly AllowanceReading[], agent: string): LimitReport {
  const limits = readings.map(({ allowance, reading }) => ({
    ...reportAllowance(allowance),
    remaining: remainingOf(allowance, reading),
  }));
  const spent = readings.filter(({ allowance, reading }) => !reading.fits && !allowance.meter.shadow);
  for (const [kinds, note] of REFUSED_CALLS) {
    const cause = spent.filter(({ allowance }) => kinds.includes(allowance.kind));
    if (cause.length === 0) continue;
    const { message, options } = quotaExceeded(cause, agent, []);
    return { limits, refusedNow: { message: message + note, fix: options.fix } };
  }
  return { limits };
}

/** Such as `plan: messages 600/minute for the org acme, 12 left`. */
export function describeLimit({
  limit,
  kind,
  period,
  per,
  subject,
  allowed,
  shadow,
  remaining,
}: ReportedLimit): string {
  const size = period ? `${allowed}/${period}` : `${allowed} at once`;
  const left = remaining === undefined ? '' : `, ${remaining} left`;
  return `${limit}: ${kind} ${size} for the ${per} ${subject}${left}${shadow ? ' (shadow)' : ''}`;
}
