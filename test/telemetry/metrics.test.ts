import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { Refusal } from '../../src/core/refusal.ts';
import { Metrics } from '../../src/telemetry/metrics.ts';
import { checkMetrics } from '../deploy/prometheus.ts';
import { installed } from '../support/programs.ts';
import { callWith, sourcesWith } from './fixtures.ts';

function setUp(sources: Parameters<typeof sourcesWith>[0] = {}) {
  const metrics = new Metrics();
  metrics.collectFrom(sourcesWith(sources));
  const lines = async () => (await metrics.render()).replaceAll(/^a2a_gateway_/gm, '').split('\n');
  return { metrics, lines };
}

/** Returns metrics in which every metric has at least one series. */
function exercised() {
  const { metrics, lines } = setUp({
    quotas: async () => [{ limit: 'plan', kind: 'messages', period: 'day', subject: 'acme', used: 9, allowed: 10 }],
    instances: () => [{ agent: 'sales', id: 'a', healthy: true, circuit: 'half-open' }],
    expiries: () => [5000, 2000, 9000].map((at) => ({ kind: 'ca', name: 'acme', at })),
  });
  metrics.call(callWith({ skill: 'say "hi"\\\n', tokens: 7, firstEventSeconds: 0.1, shadowed: ['trial'] }));
  metrics.call(callWith({ outcome: 'failed', refusal: new Refusal('agent_timeout', 'slow'), seconds: 700 }));
  metrics.call(callWith({ outcome: 'refused', refusal: new Refusal('not_allowed', 'no') }));
  for (const step of ['streamOpened', 'streamOpened', 'event', 'streamClosed'] as const) metrics[step]('sales');
  metrics.cardChange('sales', 'updated');
  metrics.store('get', 0.001, true);
  metrics.reload(false);
  metrics.webhook('delivered');
  return { metrics, lines };
}

it('counts calls, and reads the rest of the gateway at each scrape', async () => {
  expect(await exercised().lines()).toEqual(
    expect.arrayContaining([
      String.raw`calls_total{agent="sales",org="acme",operation="SendMessage",skill="say \"hi\"\\\n",outcome="ok"} 1`,
      'refusals_total{agent="sales",org="acme",reason="not_allowed"} 1',
      'faults_total{agent="sales",reason="agent_timeout"} 1',
      'call_duration_seconds_bucket{le="0.005",agent="sales",operation="SendMessage"} 0',
      'call_duration_seconds_bucket{le="600",agent="sales",operation="SendMessage"} 1',
      'call_duration_seconds_bucket{le="+Inf",agent="sales",operation="SendMessage"} 2',
      'call_duration_seconds_sum{agent="sales",operation="SendMessage"} 700.0125',
      'first_event_seconds_bucket{le="0.1",agent="sales"} 1',
      'tokens_total{agent="sales",org="acme",source="reported"} 7',
      'open_streams{agent="sales"} 1',
      'store_errors_total 1',
      'last_reload_successful 0',
      'quota_used{limit="plan",kind="messages",period="day",subject="acme"} 9',
      'upstream_circuit{agent="sales",upstream="a",state="half-open"} 1',
      'upstream_circuit{agent="sales",upstream="a",state="closed"} 0',
      'expiry_timestamp_seconds{kind="ca",name="acme"} 2',
    ]),
  );
});

it.skipIf(!installed('promtool'))("follows Prometheus' conventions", async () => {
  expect(checkMetrics(await exercised().metrics.render())).toEqual({ status: 0, output: '' });
});

it('has every metric in the manual', async () => {
  const manual = readFileSync('docs/metrics.md', 'utf8');
  const names = [...(await exercised().metrics.render()).matchAll(/^# TYPE a2a_gateway_(?!process_|nodejs_)(\w+)/gm)];
  expect(names.length).toBeGreaterThan(20);
  expect(names.map(([, name]) => name).filter((name) => !manual.includes(`\`${name}\``))).toEqual([]);
});

it('starts at zero the counters that alert on a single step', async () => {
  expect(await setUp().lines()).toEqual(
    expect.arrayContaining([
      'faults_total{agent="sales",reason="agent_rejected_gateway"} 0',
      'card_changes_total{agent="sales",change="skills_without_version"} 0',
      'reloads_total{result="failed"} 0',
      'store_errors_total 0',
      'dropped_lines_total{log="audit"} 0',
    ]),
  );
});

it('counts a task once, however often it is polled', async () => {
  const { metrics, lines } = setUp();
  for (const taskId of ['a', 'b']) {
    for (const taskState of ['working', 'completed', 'completed'] as const)
      metrics.call(callWith({ taskId, taskState }));
  }
  expect((await lines()).filter((line) => /^tasks_total.* [^0]/.test(line))).toEqual([
    'tasks_total{agent="sales",state="completed"} 2',
  ]);
});

it('is still scraped when the store is down', async () => {
  const { lines } = setUp({ quotas: () => Promise.reject(new Refusal('store_unavailable', 'down')) });
  expect(await lines()).toEqual(expect.arrayContaining(['quota_readable 0', 'card_loaded{agent="sales"} 1']));
});

it('lets calls through during a large scrape, which stays whole and consistent', async () => {
  const { metrics, lines } = setUp();
  const records = Array.from({ length: 1000 }, (_, index) => callWith({ agent: `agent-${index}` }));
  let turns = 0;
  let next: NodeJS.Immediate;
  (function serve() {
    turns++;
    for (const record of records) metrics.call(record);
    next = setImmediate(serve);
  })();
  const scraped = await lines();
  clearImmediate(next!);

  const values = (start: string) => scraped.filter((line) => line.startsWith(start)).map((line) => line.split(' ')[1]);
  expect(turns).toBeGreaterThan(scraped.length / 1000);
  expect(values('# TYPE a2a_gateway_call_duration_seconds')).toHaveLength(1);
  expect(values('call_duration_seconds_count')).toHaveLength(1000);
  expect(values('call_duration_seconds_bucket{le="0.025"')).toEqual(values('call_duration_seconds_count'));
});

it('stops adding series at the limit, and loses no count', async () => {
  const { metrics, lines } = setUp();
  for (let index = 0; index < 100_050; index++) metrics.call(callWith({ skill: String(index) }));
  const series = (await lines()).filter((line) => line.startsWith('calls_total'));
  expect(series).toHaveLength(100_001);
  expect(series.at(-1)).toMatch(/^calls_total{(\w+="\(overflow\)",?){5}} 50$/);
});

it('has no sample for a gauge with nothing to report', async () => {
  expect((await setUp().lines()).filter((line) => /^(quota_used|upstream_healthy|expiry_)/.test(line))).toEqual([]);
});
