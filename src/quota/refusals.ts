import type { Period } from '../config/schema/values.ts';
import { formatDuration, SECOND } from '../core/clock.ts';
import { Refusal } from '../core/refusal.ts';
import type { MeterReading, RateMeter } from '../store/meters.ts';
import { type LedgerEntry, type TokenLedger, totalOf } from './ledger.ts';
import type { Allowance } from './limits.ts';
import { usedOf, waitOf } from './rate-headers.ts';

export interface AllowanceReading {
  readonly allowance: Allowance;
  readonly reading: MeterReading;
}

const SPANS: Readonly<Record<Period, string>> = {
  second: 'a second',
  minute: 'a minute',
  hour: 'an hour',
  day: 'today',
  month: 'this month',
};

const ESTIMATES = 'estimated where the agent reports none';

/** Names the allowance with the longest wait, after which the others have room too. */
export function quotaExceeded(
  spent: readonly AllowanceReading[],
  agent: string,
  rateHeaders: readonly string[],
): Refusal {
  const wait = ({ allowance, reading }: AllowanceReading): number =>
    allowance.meter.limit === 0 ? Infinity : waitOf(allowance, reading);
  const worst = spent.reduce((longest, next) => (wait(next) > wait(longest) ? next : longest));
  const seconds = wait(worst) === Infinity ? undefined : wait(worst);
  const { limit, kind } = worst.allowance;
  const advice = seconds === undefined ? 'waiting will not help' : `retry in ${formatWait(seconds)}`;
  const [, state = '', , policy = ''] = rateHeaders;
  return new Refusal('quota_exceeded', `${describe(worst, agent)}; ${advice}`, {
    by: limit.name,
    fix: `raise \`${kind}\` in the limit ${limit.name}`,
    retryAfterSeconds: seconds,
    headers: { ratelimit: state, 'ratelimit-policy': policy },
  });
}

export function budgetSpent({ agent, budget }: TokenLedger, entry: LedgerEntry): Refusal {
  const note = entry.count.reported === undefined ? ' (estimated)' : '';
  return new Refusal(
    'task_budget_spent',
    `this task has used ${totalOf(entry)} tokens${note} of its budget of ${budget} on ${agent}; start a new task`,
    { by: 'taskTokens', fix: `raise agents.${agent}.taskTokens` },
  );
}

export function tooManyRecords(callerId: string, { limit, periodMs }: RateMeter, used: number): Refusal {
  const seconds = Math.ceil((((used + 1 - limit) / limit) * periodMs) / SECOND);
  const message = `${callerId} has used its share of the store for new tasks, webhooks and files (limits.records)`;
  return new Refusal('quota_exceeded', `${message}; retry in ${formatDuration(seconds * SECOND)}`, {
    by: 'limits.records',
    fix: 'raise limits.records, or shorten timeouts.ownership',
    retryAfterSeconds: seconds,
  });
}

function describe({ allowance, reading }: AllowanceReading, agent: string): string {
  const { limit, kind, period, subject, meter } = allowance;
  const who = limit.per === 'agent' ? `callers of ${subject} have` : `${subject} has`;
  const where = limit.per !== 'agent' && limit.agents?.length === 1 ? ` on ${agent}` : '';
  const count = `${usedOf(reading)} of ${meter.limit}`;
  if (!period) return `${who} ${count} ${kind === 'streams' ? 'streams open' : 'tasks running'}${where}`;
  return `${who} used ${count} ${kind} ${SPANS[period]}${where}${kind === 'tokens' ? ` (${ESTIMATES})` : ''}`;
}

/** Only two units are shown, so the second is rounded up: a caller who waits that long must get in. */
function formatWait(seconds: number): string {
  const step = seconds >= 86_400 ? 3600 : seconds >= 3600 ? 60 : 1;
  return formatDuration(Math.ceil(seconds / step) * step * SECOND);
}
