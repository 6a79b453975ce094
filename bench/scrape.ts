// How long a scrape holds up calls, and what metrics and the audit line add to a call: npx tsx bench/scrape.ts
import { randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { OPERATIONS } from '../src/a2a/operations.ts';
import { loadConfig } from '../src/config/load.ts';
import { Problems } from '../src/config/problems.ts';
import { Refusal } from '../src/core/refusal.ts';
import { Audit } from '../src/telemetry/audit.ts';
import { createLog } from '../src/telemetry/log.ts';
import { Metrics } from '../src/telemetry/metrics.ts';
import { CallRecord } from '../src/telemetry/record.ts';
import { range } from './load/callers.ts';
import { median } from './measure.ts';
import { figure, table } from './report.ts';

const AGENTS = 100;
const CALLERS = 1000;
const ORGS = 100;
const AGENTS_PER_CALLER = 3;
const OPERATIONS_USED = 5;
const ROUNDS = 15;

const agents = range(AGENTS).map((index) => `agent-${index}`);
const callerId = (index: number): string => `org-${index % ORGS}/caller-${index}`;

/** Each caller uses a few agents and operations, and one call in ten is refused. */
function traffic(): CallRecord[] {
  const refusal = new Refusal('quota_exceeded', 'over the limit', { by: 'plan' });
  return range(CALLERS * AGENTS_PER_CALLER * OPERATIONS_USED).map((index) => {
    const use = Math.floor(index / OPERATIONS_USED);
    const caller = Math.floor(use / AGENTS_PER_CALLER);
    const record = Object.assign(new CallRecord(randomUUID(), Date.now() + (index >> 4)), {
      agent: agents[(use + Math.floor(caller / ORGS) * AGENTS_PER_CALLER) % AGENTS],
      caller: callerId(caller),
      org: `org-${caller % ORGS}`,
      credential: 'key',
      address: '203.0.113.7',
      operation: OPERATIONS[index % OPERATIONS_USED]?.name,
      binding: 'jsonrpc',
      version: '1.0',
      rule: 'partners',
      status: 200,
      seconds: index / 7919,
      overheadSeconds: 0.0002,
    });
    const ending = { taskId: randomUUID(), taskState: 'completed', tokens: 100 };
    return Object.assign(record, index % 10 === 0 ? { outcome: 'refused', status: 429, refusal } : ending);
  });
}

function busyMetrics(): Metrics {
  const quotas = range(CALLERS).flatMap((index) =>
    ['minute', 'day'].map((period) => {
      return { limit: 'plan', kind: 'messages', period, subject: callerId(index), used: index, allowed: CALLERS };
    }),
  );
  const metrics = new Metrics();
  metrics.collectFrom({
    quotas: async () => quotas,
    instances: () => agents.map((agent) => ({ agent, id: `${agent}:9999`, healthy: true, circuit: 'closed' })),
    cards: () => agents.map((agent) => ({ agent, loaded: true, held: false })),
    configFaults: () => 0,
    expiries: () => [],
    load: () => ({ connections: 0, inFlight: 0, bufferedBytes: 0 }),
    dropped: () => ({ audit: 0, log: 0 }),
  });
  return metrics;
}

/** CPU time on all threads, so the writes and the garbage they leave are counted. */
async function microsecondsEach(records: readonly CallRecord[], use: (record: CallRecord) => void): Promise<string> {
  const rounds: number[] = [];
  for (let round = 0; round < ROUNDS; round++) {
    const before = process.cpuUsage();
    for (const [index, record] of records.entries()) {
      use(record);
      if (index % 100 === 0) await nextTurn();
    }
    const { user, system } = process.cpuUsage(before);
    rounds.push((user + system) / records.length);
  }
  return median(rounds).toFixed(2);
}

async function scrape(metrics: Metrics): Promise<{ body: Buffer; totalMs: number; longestPauseMs: number }> {
  const start = performance.now();
  const scraping: { body?: Buffer } = {};
  void metrics.render().then((text) => (scraping.body = Buffer.from(text)));
  let last = start;
  let longestPauseMs = 0;
  while (!scraping.body) {
    await nextTurn();
    const now = performance.now();
    longestPauseMs = Math.max(longestPauseMs, now - last);
    last = now;
  }
  return { body: scraping.body, totalMs: last - start, longestPauseMs };
}

const folder = mkdtempSync(join(tmpdir(), 'a2a-gateway-bench-'));
writeFileSync(join(folder, 'gateway.yaml'), 'agents: {}\naudit: { file: audit.log }\n');
const audit = new Audit(loadConfig(join(folder, 'gateway.yaml'), new Problems()), { log: createLog() });
const metrics = busyMetrics();
const records = traffic();
const metricsMicros = await microsecondsEach(records, (record) => metrics.call(record));
const auditMicros = await microsecondsEach(records, (record) => audit.write(record));
await audit.close();
rmSync(folder, { recursive: true });

const scrapes: Awaited<ReturnType<typeof scrape>>[] = [];
for (let round = 0; round < ROUNDS; round++) scrapes.push(await scrape(metrics));
const text = String(scrapes[0]?.body);
const pauses = scrapes.map(({ longestPauseMs }) => longestPauseMs);
console.log(
  table([
    [`${AGENTS} agents, ${figure(CALLERS)} callers in ${ORGS} orgs`, 'Measured'],
    ['Metrics of a call', `${metricsMicros} µs`],
    ['Audit line of a call, to a file', `${auditMicros} µs`],
    ['Size of a scrape', `${figure(text.match(/^\w/gm)?.length ?? 0)} series, ${figure(text.length / 1e6)} MB`],
    ['Time of a scrape', `${figure(median(scrapes.map(({ totalMs }) => totalMs)))} ms`],
    ['Longest pause in a scrape', `median ${figure(median(pauses))} ms, worst ${figure(Math.max(...pauses))} ms`],
  ]),
);
