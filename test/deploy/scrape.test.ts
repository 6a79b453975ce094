import { readFileSync } from 'node:fs';
import { Pool } from 'undici';
import { afterAll, beforeAll, describe, expect, it, vi } from 'vitest';
import { startAgent10 } from '../support/agents/v10.ts';
import { ALLOW_ALL, callerWithKey, orgsOf } from '../support/callers.ts';
import { startGateway } from '../support/gateway.ts';
import { request } from '../support/http.ts';
import { Authority } from '../support/pki.ts';
import { installed } from '../support/programs.ts';
import { rpc, saying } from '../support/rpc.ts';
import { checkMetrics, queriesOf, readYaml, startPrometheus } from './prometheus.ts';

const ledger = callerWithKey('finance/ledger');
const intern = callerWithKey('finance/intern');
const thrifty = callerWithKey('labs/thrifty');

const policy = {
  rules: [...ALLOW_ALL.rules, { name: 'no-interns', deny: ['send'], callers: [intern.id] }],
  limits: [
    { name: 'plan', callers: ['finance/*'], per: 'org', messages: '100000/day' },
    { name: 'small', callers: [thrifty.id], messages: '1/day' },
    { name: 'trial', callers: [ledger.id], messages: '1/day', shadow: true },
  ],
};

let agent: Awaited<ReturnType<typeof startAgent10>>;
let gateway: Awaited<ReturnType<typeof startGateway>>;

beforeAll(async () => {
  agent = await startAgent10();
  const authority = await Authority.create('Finance CA');
  gateway = await startGateway({
    config: {
      agents: { sales: { upstream: agent.url } },
      orgs: orgsOf([ledger, intern, thrifty], { finance: { ca: 'ca.pem', crl: 'crl.pem' } }),
      limits: { failedAttempts: 1_000_000 },
    },
    policy,
    files: { 'ca.pem': authority.pem, 'crl.pem': await authority.crl() },
  });
});

afterAll(async () => {
  await gateway?.stop();
  await agent?.stop();
});

const call = (method: string, params: unknown, headers = {}) =>
  request(gateway.agentUrl('sales'), rpc(method, params, headers));

/** Five calls that succeed, one error from the agent, and three refusals or more. */
async function mixedTraffic() {
  const { json } = await call('SendMessage', saying('hello'), ledger.headers);
  const { id } = json.result.task;
  await call('GetTask', { id }, ledger.headers);
  await call('SendMessage', saying('tokens 120'), ledger.headers);
  await call('SendMessage', saying('fail'), ledger.headers);
  await call('SendStreamingMessage', saying('hello'), ledger.headers);
  await call('SendMessage', saying('too late', { taskId: id }), ledger.headers);
  await call('SendMessage', saying('hello'));
  await call('SendMessage', saying('hello'), { 'x-api-key': 'a2ag_wrong' });
  await call('SendMessage', saying('hello'), intern.headers);
  await call('SendMessage', saying('hello'), thrifty.headers);
}

it('counts what the callers saw', async () => {
  await mixedTraffic();
  await mixedTraffic();
  await vi.waitUntil(() => gateway.audit.all.length >= 20);
  const { sum } = await gateway.metrics();
  const calls = (outcome: string) => sum('a2a_gateway_calls_total', { agent: 'sales', outcome });
  const refusals = (reason: string) => sum('a2a_gateway_refusals_total', { reason });
  expect(['ok', 'agent_error', 'refused'].map(calls)).toEqual([11, 2, 7]);
  expect(['no_credential', 'bad_credential', 'not_allowed', 'quota_exceeded'].map(refusals)).toEqual([2, 2, 2, 1]);
  expect(sum('a2a_gateway_tasks_total', { state: 'completed' })).toBe(7);
  expect(sum('a2a_gateway_tasks_total', { state: 'failed' })).toBe(2);
  expect(sum('a2a_gateway_tokens_total', { source: 'reported' })).toBe(240);
  expect(sum('a2a_gateway_open_streams')).toBe(0);
});

it('adds no series for 10,000 invented methods, paths, skills and keys', async () => {
  const pool = new Pool(gateway.url, { connections: 8 });
  const invent = (word: string) =>
    [
      { path: '/agents/sales/', ...rpc(word, {}, ledger.headers) },
      { path: `/agents/${word}/`, ...rpc('SendMessage', saying('hello'), ledger.headers) },
      { path: `/agents/sales/${word}`, ...rpc('SendMessage', saying('hello'), ledger.headers) },
      { path: '/agents/sales/', ...rpc('SendMessage', saying('hello'), { ...ledger.headers, 'x-a2a-skill': word }) },
      { path: '/agents/sales/', ...rpc('SendMessage', saying('hello'), { 'x-api-key': `a2ag_${word}` }) },
    ].map(async (options) => (await pool.request({ method: 'POST', ...options })).body.dump());
  const series = async () => (await gateway.metrics()).text.match(/^a2a_gateway_(?!nodejs_).* /gm);

  await Promise.all(invent('Invented'));
  const before = await series();
  for (let round = 0; round < 2000; round++) await Promise.all(invent(`Invented${round}`));
  await pool.close();
  expect(await series()).toEqual(before);
  expect(before?.join()).not.toContain('Invented');
});

it('keeps metrics off the public port', async () => {
  expect((await request(`${gateway.url}/metrics`)).status).toBe(404);
});

it.skipIf(!installed('promtool'))('passes promtool check metrics', async () => {
  expect(checkMetrics((await gateway.metrics()).text)).toEqual({ status: 0, output: '' });
});

describe.skipIf(!installed('prometheus'))('scraped by Prometheus', () => {
  const dashboard = JSON.parse(readFileSync('deploy/grafana/dashboard.json', 'utf8'));
  let prometheus: Awaited<ReturnType<typeof startPrometheus>>;

  beforeAll(async () => {
    prometheus = await startPrometheus(new URL(gateway.adminUrl).host);
    await mixedTraffic();
    await prometheus.until('up == 1');
    await mixedTraffic();
    const total = (await gateway.metrics()).sum('a2a_gateway_calls_total');
    await prometheus.until(`sum(a2a_gateway_calls_total) >= ${total}`);
  });

  afterAll(() => prometheus?.stop());

  /** The queries that give nothing, or nothing but NaN. */
  async function barren(queries: string[]) {
    const results = await Promise.all(queries.map(prometheus.values));
    return queries.filter((_, index) => results[index]!.every(Number.isNaN));
  }

  it.each([
    { agent: '.*', org: '.*' },
    { agent: 'sales', org: '(finance|labs)' },
  ])('gives every panel data for %j', async (chosen) => {
    const queries = queriesOf(chosen);
    expect(queries.length).toBeGreaterThan(30);
    expect(await barren(queries)).toEqual([]);
  });

  it('gives every variable its choices', async () => {
    const choices = dashboard.templating.list.slice(1).map(({ query }: any) => {
      const [, series, label] = /^label_values\((.+), (\w+)\)$/.exec(query)!;
      return prometheus.api(`label/${label}/values`, { 'match[]': series!.replace('$agent', '.*') });
    });
    expect(await Promise.all(choices)).toEqual([['sales'], ['anonymous', 'finance', 'labs']]);
  });

  it('gives every alert something to compare with its threshold', async () => {
    const { rules } = readYaml('deploy/prometheus/alerts.yml').groups[0];
    expect(await barren(rules.map(({ expr }: any) => expr.replace(/ (==|<|>) [\d.]+$/, '')))).toEqual([]);
    await prometheus.until('ALERTS{alertname="A2AQuotaNearlySpent", subject="labs/thrifty"}');
  });
});
