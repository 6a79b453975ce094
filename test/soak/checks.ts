import { setTimeout as sleep } from 'node:timers/promises';
import type { AuditEntry } from '../../src/telemetry/audit-line.ts';
import type { Memory } from './disturbances.ts';
import type { Misbehaved } from './misbehaviour.ts';
import type { Revocation } from './revocation.ts';
import { LEASE_MS, type Stage } from './stage.ts';
import { OPERATIONS } from './wire.ts';

export const MIB = 2 ** 20;
const SETTLE_MS = 30_000;
/** A health check and a card fetch for each agent may be under way at any time. */
const SPARE_SOCKETS = 4;

export interface Check {
  readonly name: string;
  readonly ok: boolean;
  readonly figures: string;
}

export function equal(name: string, actual: number, expected: number): Check {
  return { name, ok: actual === expected, figures: actual === expected ? `${actual}` : `${actual}, not ${expected}` };
}

function atMost(name: string, actual: number, limit: number): Check {
  return { name, ok: actual <= limit, figures: `${actual} (at most ${limit})` };
}

function atLeastOne(name: string, items: readonly unknown[], of: readonly unknown[]): Check {
  return { name, ok: items.length > 0, figures: `${items.length} of ${of.length}` };
}

export function tally<T>(items: readonly T[], keyOf: (item: T) => string | undefined) {
  const groups = new Map<string, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (key !== undefined && !groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** Looks again until all is well, since the gateway hears of a closed socket a little after its caller. */
export async function eventually(look: () => Promise<Check[]>) {
  const deadline = Date.now() + SETTLE_MS;
  for (;;) {
    const checks = await look();
    if (checks.every(({ ok }) => ok) || Date.now() > deadline) return checks;
    await sleep(250);
  }
}

export async function readMetrics({ gateway }: Stage) {
  const { sum } = await gateway.metrics();
  return (name: string, labels?: Record<string, string>) => sum(`a2a_gateway_${name}`, labels);
}

/** Stream leases in Redis that would lapse after this time. */
export async function leases({ redis }: Stage, after = 0) {
  const keys: string[] = await redis.command('keys', '*|streams|*');
  const counts: number[] = await Promise.all(keys.map((key) => redis.command('zcount', key, after, '+inf')));
  return counts.reduce((total, count) => total + count, 0);
}

export async function atRest(stage: Stage, filesAtStart: number): Promise<Check[]> {
  const metric = await readMetrics(stage);
  const agents = Object.values(stage.agents);
  // A lease that could not be given back while Redis was down is meant to lapse. Any other must be gone already.
  const redisBack = stage.ledger.outages.findLast(({ of }) => of === 'redis')?.until ?? 0;
  return [
    ...['connections', 'calls_in_flight', 'open_streams', 'buffered_bytes'].map((name) =>
      equal(`${name} at rest`, metric(name), 0),
    ),
    equal('leases at rest', await leases(stage, redisBack + LEASE_MS), 0),
    equal("agents' streams at rest", agents.flatMap(({ streams }) => [...streams]).length, 0),
    atMost("agents' sockets at rest", agents.flatMap(({ sockets }) => [...sockets]).length, SPARE_SOCKETS),
    atMost('open files at rest', metric('process_open_fds'), filesAtStart + SPARE_SOCKETS),
  ];
}

/** The gateway cancels a task whose owner it could not store. Its own calls are audited, but are in no call metric. */
function callersLines({ gateway }: Stage) {
  return (gateway.audit.all as AuditEntry[]).filter(({ initiator }) => initiator !== 'gateway');
}

export async function metricsMatchAudit(stage: Stage, brokenReloads: number): Promise<Check[]> {
  const metric = await readMetrics(stage);
  const lines = callersLines(stage);
  const compare = (name: string, label: 'outcome' | 'reason') =>
    [...tally(lines, (line) => line[label])].map(([value, group]) =>
      equal(`${name} ${value} = audit lines`, metric(name, { [label]: value }), group.length),
    );
  const events = lines.reduce((total, line) => total + (line.events ?? 0), 0);
  return [
    equal('calls_total = audit lines', metric('calls_total'), lines.length),
    ...compare('calls_total', 'outcome'),
    ...compare('refusals_total', 'reason'),
    equal('stream_events_total = audited events', metric('stream_events_total'), events),
    equal('dropped log lines', metric('dropped_lines_total'), 0),
    equal('failed reloads = broken policy files', metric('reloads_total', { result: 'failed' }), brokenReloads),
  ];
}

/** Holds each call's three records against each other. */
export function callsAgree(stage: Stage): Check[] {
  const { ledger, gateway } = stage;
  // Card fetches are audited too, and are in no ledger.
  const strays = ledger.file(callersLines(stage)).filter(({ operation = '' }) => operation in OPERATIONS);
  const own = gateway.audit.all.filter(({ initiator }) => initiator === 'gateway');
  const unstored = gateway.audit.all.filter(({ reason }) => reason === 'store_unavailable');
  const faults = tally(ledger.entries, (entry) => ledger.faultOf(entry));
  const figures = [...faults].map(
    ([fault, all]) => `\n  ${all.length} where ${fault}, such as ${JSON.stringify(all[0])}`,
  );
  return [
    {
      name: 'no reply lost or crossed; callers, agents and audit agree',
      ok: faults.size === 0,
      figures: figures.join('') || `${ledger.entries.length} calls`,
    },
    equal('audit lines of no call', strays.length, 0),
    atMost("the gateway's own calls, one for each that Redis failed", own.length, unstored.length),
  ];
}

/** Every round must have had its effect, and the calls that others made meanwhile must all have been answered. */
export function othersWereServed(rounds: readonly Misbehaved[]): Check[] {
  return [...tally(rounds, ({ name }) => name)].map(([name, all]) => {
    const total = (count: 'attempts' | 'hits') => all.reduce((sum, round) => sum + round[count], 0);
    const others = all.flatMap((round) => round.others);
    const answered = others.filter(({ end }) => end === 'answered');
    return {
      name,
      ok: all.every(({ hits }) => hits > 0) && answered.length === others.length,
      figures: `${total('hits')} of ${total('attempts')} ${all[0]!.effect}; others got ${answered.length} of ${others.length} answers`,
    };
  });
}

/** The ledger judges each call. This shows that calls of each kind really were half done. It needs the filed lines. */
export function reloadsMetCalls(rounds: readonly Revocation[]): Check[] {
  const byPolicy = tally(rounds, ({ isBroken }) => (isBroken ? 'broken' : 'valid'));
  return [...byPolicy].flatMap(([policy, all]) =>
    (['uploads', 'lists', 'streams'] as const).flatMap((kind) => {
      const check = (who: 'revoked' | 'kept', result: string, reason: string | undefined) => {
        const calls = all.flatMap((round) => round[who][kind].map(({ lines }) => ({ ...round, line: lines[0] })));
        const met = calls.filter(({ line, from, until }) => {
          if (!line || line.reason !== reason) return false;
          const startedAt = Date.parse(line.time);
          return startedAt <= from && startedAt + line.durationMs >= (reason ? from : until);
        });
        return atLeastOne(`${kind} ${result}, with a ${policy} policy`, met, calls);
      };
      return [
        check('revoked', 'ended by a revocation', 'bad_credential'),
        check('kept', 'that outlasted a reload', undefined),
      ];
    }),
  );
}

/** The first half is for caches to fill. Each quarter's lowest sample leaves out what slow readers held just then. */
export function memoryLevelsOff(samples: readonly Memory[]): Check {
  const size = samples.length / 4;
  const floors = [0, 1, 2, 3].map((at) =>
    Math.min(...samples.slice(at * size, (at + 1) * size).map(({ kept }) => kept)),
  );
  const limit = Math.max(...floors.slice(0, 2)) * 1.1 + 8 * MIB;
  const mib = (bytes: number) => (bytes / MIB).toFixed(0);
  const figures = `${floors.map(mib).join(', ')} MiB kept, by quarter (the last at most ${mib(limit)})`;
  return { name: 'memory levels off', ok: floors[3]! <= limit, figures };
}
